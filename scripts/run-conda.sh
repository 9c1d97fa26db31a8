#!/usr/bin/env bash
# Runs the conda program that it is linked as in .tools/bin. It stores no path, so the checkout can move.
tools=$(dirname "$(readlink -f "$0")")/../.tools
program=$tools/conda/bin/${0##*/}

[[ $(uname -m) == x86_64 ]] && exec "$program" "$@"
exec "$tools/bin/qemu-x86_64" -cpu max -L "$tools/conda/x86_64-conda-linux-gnu/sysroot" "$program" "$@"
