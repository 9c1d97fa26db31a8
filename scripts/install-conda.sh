#!/usr/bin/env bash
# Installs MySQL from conda-forge as .tools/bin/mysqld. Safe to run again.
# conda-forge's x86_64 build serves both architectures: Arm runs it under qemu.
set -euo pipefail

scripts=$(cd "$(dirname "$0")" && pwd)
tools=$(dirname "$scripts")/.tools
prefix=$tools/conda
packages=(mysql-server=8.4.2)
launcher=()

if [[ $(uname -m) == aarch64 ]]; then
  "$scripts/install-debian.sh" qemu-x86_64=qemu-user
  export CONDA_OVERRIDE_GLIBC=2.28
  packages+=("sysroot_linux-64=$CONDA_OVERRIDE_GLIBC")
  launcher=("$tools/bin/qemu-x86_64" -cpu max -L "$prefix/x86_64-conda-linux-gnu/sysroot")
fi

[[ $(cat "$prefix/.packages" 2>/dev/null) == "${packages[*]}" ]] && exit 0
if ! command -v micromamba >/dev/null; then
  echo "MySQL is installed with micromamba, which is missing. Get it with: conda install micromamba" >&2
  exit 1
fi

echo "Installing ${packages[*]} into .tools/conda" >&2
micromamba create --yes --quiet --root-prefix "$tools/mamba" --prefix "$prefix" \
  --platform linux-64 --override-channels --channel conda-forge "${packages[@]}"
mkdir -p "$tools/bin"
printf '#!/usr/bin/env bash\nexec %s"$@"\n' "$(printf '%q ' "${launcher[@]}" "$prefix/bin/mysqld")" >"$tools/bin/mysqld"
chmod +x "$tools/bin/mysqld"
echo "${packages[*]}" >"$prefix/.packages"
