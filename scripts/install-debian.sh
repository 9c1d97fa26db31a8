#!/usr/bin/env bash
# Unpacks Debian packages, and the libraries that they need, under .tools/debian.
# Nothing is installed on the system, so it needs no root. Safe to run again.
# usage: install-debian.sh PROGRAM=PACKAGE...
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
root=$tools/debian
mkdir -p "$tools/bin" "$root"

programs=() packages=()
for pair in "$@"; do
  [[ -x $tools/bin/${pair%%=*} ]] && continue
  programs+=("${pair%%=*}")
  packages+=("${pair#*=}")
done
((${#programs[@]})) || exit 0

find_program() { PATH=$1/usr/sbin:$1/usr/bin:$2 type -P "$3"; }

if ! command -v apt-get >/dev/null; then
  for program in "${programs[@]}"; do
    found=$(find_program "" "$PATH" "$program") || {
      echo "$program is missing. Install it with your package manager, such as: sudo dnf install ${packages[*]/%-core/}" >&2
      exit 1
    }
    ln -sf "$found" "$tools/bin/$program"
  done
  exit 0
fi

echo "Unpacking ${packages[*]} into .tools/debian" >&2
apt=$tools/apt
mkdir -p "$apt/lists/partial" "$apt/cache/archives/partial"
options=(-qq -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" -o Debug::NoLocking=1
  -o "APT::Sandbox::User=$(id -un)")
# Some images hook a clean-up of the system's cache to every update, which only root may run.
apt-get "${options[@]}" update 2>"$apt/update.log" || { cat "$apt/update.log" >&2; exit 1; }
apt-get "${options[@]}" install --yes --download-only --reinstall --no-install-recommends "${packages[@]}"
for archive in "$apt"/cache/archives/*.deb; do
  dpkg -x "$archive" "$root"
  rm "$archive"
done

libraries=$root/usr/lib/$(uname -m)-linux-gnu
for program in "${programs[@]}"; do
  path=$(find_program "$root" "" "$program")
  cat >"$tools/bin/$program" <<WRAPPER
#!/usr/bin/env bash
export LD_LIBRARY_PATH=$(printf %q "$libraries:$root/lib/$(uname -m)-linux-gnu")
export LUA_PATH=$(printf %q "$root/usr/share/sysbench/?.lua;;")
export PERL5LIB=$(printf %q "$root/usr/share/perl5:$(echo "$libraries"/perl5/*)")
exec $(printf %q "$path") "\$@"
WRAPPER
  chmod +x "$tools/bin/$program"
done
