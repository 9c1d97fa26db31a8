#!/usr/bin/env bash
# Copies the jars of each named profile of kafka-pom.xml into .tools/jars, and links .tools/bin/java. Safe to run again.
# usage: install-kafka.sh PROFILE...
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd -P)
tools=$(dirname "$scripts")/.tools
pom=$scripts/kafka-pom.xml

if ! java --list-modules 2>/dev/null | grep -qE '^jdk.compiler@(1[7-9]|[2-9][0-9])' || ! command -v mvn >/dev/null; then
  echo "Kafka needs a JDK 17 or later, and Maven. Run: sudo apt-get install default-jdk-headless maven" >&2
  exit 1
fi
mkdir -p "$tools/bin"
ln -sfn "$(readlink -f "$(command -v java)")" "$tools/bin/java"

for profile in "$@"; do
  folder=$tools/jars/$profile
  cmp -s "$pom" "$folder/.pom" && continue
  echo "Copying the jars of $profile into .tools/jars" >&2
  rm -rf "$folder"
  mvn --quiet --batch-mode --file "$pom" --activate-profiles "$profile" -Dmaven.repo.local="$tools/maven" \
    -Dmaven.artifact.threads=16 -DincludeScope=runtime -DoutputDirectory="$folder" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2
  cp "$pom" "$folder/.pom"
done
