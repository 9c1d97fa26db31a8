#!/usr/bin/env bash
# Installs what a fresh clone lacks: npm packages, MariaDB and the test tools.
set -euo pipefail
cd "$(dirname "$0")/.."

[[ node_modules/.package-lock.json -nt package-lock.json ]] || npm ci --no-audit --no-fund
scripts/install-debian.sh mariadbd=mariadb-server-core mariadb-install-db=mariadb-server-core \
  mariadb=mariadb-client-core sysbench=sysbench tmux=tmux
