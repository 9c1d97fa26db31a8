#!/usr/bin/env bash
# Installs MySQL and MongoDB from conda-forge as .tools/bin/mysqld and mongod. Safe to run again.
# conda-forge's x86_64 build serves both architectures: Arm runs it under qemu.
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd -P)
tools=$(dirname "$scripts")/.tools
prefix=$tools/conda
packages=(mysql-server=8.4.2 mongodb=8.0.23)

case $(uname -sm) in
  "Linux x86_64") ;;
  "Linux aarch64")
    "$scripts/install-debian.sh" qemu-x86_64=qemu-user
    export CONDA_OVERRIDE_GLIBC=2.28
    packages+=("sysroot_linux-64=$CONDA_OVERRIDE_GLIBC")
    ;;
  *) echo "The MySQL and MongoDB tests need Linux on x86_64 or Arm. For the others, run: npm test" >&2; exit 1 ;;
esac

if [[ $(cat "$prefix/.packages" 2>/dev/null) != "${packages[*]}" ]]; then
  if ! command -v micromamba >/dev/null; then
    echo 'MySQL and MongoDB are installed with micromamba, which is missing. Run: "$SHELL" <(curl -L micro.mamba.pm/install.sh)' >&2
    exit 1
  fi
  echo "Installing ${packages[*]} into .tools/conda" >&2
  # micromamba refuses a folder that an interrupted run left.
  rm -rf "$prefix"
  # It also writes to the home folder, so it gets its own, and only reads the user's settings.
  [[ -f ${HOME:-}/.condarc ]] && export CONDARC=${CONDARC:-$HOME/.condarc}
  [[ -f ${HOME:-}/.mambarc ]] && export MAMBARC=${MAMBARC:-$HOME/.mambarc}
  mkdir -p "$tools/mamba-home"
  HOME=$tools/mamba-home micromamba create --yes --quiet --root-prefix "$tools/mamba" --prefix "$prefix" \
    --platform linux-64 --override-channels --channel conda-forge "${packages[@]}" >&2 || {
    echo "Could not install them. To see why, run: micromamba search -c conda-forge ${packages[0]}" >&2
    exit 1
  }
  echo "${packages[*]}" >"$prefix/.packages"
fi
mkdir -p "$tools/bin"
for program in mysqld mongod; do ln -sfn ../../scripts/run-conda.sh "$tools/bin/$program"; done
