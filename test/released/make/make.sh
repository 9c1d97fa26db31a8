#!/usr/bin/env bash
# Usage: TANDEM_BINARY=… LIBFAKETIME=…/libfaketimeMT.so.1 [TEST_FLAVOR=mysql] make.sh databases|shipping|kafka
# The agent stores its host's name and its folder, so it gets neutral ones.
set -euo pipefail
: "${TANDEM_BINARY:?}" "${LIBFAKETIME:?}"
export TEST_SCRATCH=/tmp/tandem-release
mkdir "$TEST_SCRATCH"
trap 'rm -rf "$TEST_SCRATCH"' EXIT
unshare --map-root-user --uts sh -c 'hostname example && node "$0"' "$(dirname "$0")/$1.ts"
