#!/usr/bin/env bash
# Installs what a clone lacks: the npm packages, then each named tool. Everything goes into git-ignored folders.
# usage: setup.sh [mariadb | sysbench | tmux | galera | mysql | mongo | kafka | debezium | peers]...
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p .tools/bin

# Two commands that start together must not install over each other.
if command -v flock >/dev/null; then
  exec 9>.tools/lock
  flock 9
fi

has_node_24() { PATH=$PWD/node_modules/.bin:$PATH node -e 'process.exit(parseInt(process.versions.node) < 24 ? 1 : 0)'; }

if [[ package-lock.json -nt node_modules/.package-lock.json ]] || ! has_node_24 2>/dev/null; then
  echo "Installing npm packages into node_modules" >&2
  [[ -w ${HOME:-} ]] || export npm_config_cache=$PWD/.tools/npm
  # The packages that ask for a newer Node run on the one that comes with them. None needs its install script,
  # and our own `prepare` would come back here and wait for the lock.
  npm install --no-save --ignore-scripts --include=dev --include=optional \
    --no-audit --no-fund --no-engine-strict --loglevel=error >&2
  touch node_modules/.package-lock.json
  has_node_24 || { echo "Tandem needs Node 24 on this system. Run: nvm install 24" >&2; exit 1; }
fi

debian=() jars=() conda=false
for tool in "$@"; do
  case $tool in
    mariadb) debian+=(mariadbd=mariadb-server-core mariadb-install-db=mariadb-server-core mariadb=mariadb-client-core) ;;
    sysbench | tmux) debian+=("$tool=$tool") ;;
    galera) debian+=(libgalera_smm.so=galera-4) ;;
    peers)
      debian+=(mydumper=mydumper myloader=mydumper pt-table-sync=percona-toolkit mariadb-binlog=mariadb-client)
      jars+=(debezium-mariadb debezium-jdbc)
      ;;
    mysql | mongo) conda=true ;;
    kafka | debezium) jars+=("$tool") ;;
    *) echo "setup.sh knows no tool named $tool" >&2; exit 2 ;;
  esac
done
((${#debian[@]} == 0)) || scripts/install-debian.sh "${debian[@]}"
((${#jars[@]} == 0)) || scripts/install-kafka.sh "${jars[@]}"
! $conda || scripts/install-conda.sh
