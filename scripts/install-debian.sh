#!/usr/bin/env bash
# Links each program into .tools/bin: the system's if it has one, else a Debian package unpacked under .tools/debian.
# Nothing is installed on the system, so it needs no root. Safe to run again.
# A name that ends in .so is a library, which a program is told to load from there.
# usage: install-debian.sh PROGRAM=PACKAGE...
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd -P)/.tools
mkdir -p "$tools/bin"

# Status 126 and above: not there, built for another machine, or short of a library.
starts() { "$1" --help </dev/null &>/dev/null || (($? < 126)); }

# usage: link_library NAME PATH..., where a relative path starts in .tools/bin.
link_library() {
  local found
  for found in "${@:2}"; do
    (cd "$tools/bin" && [[ -f $found ]]) && ln -sfn "$found" "$tools/bin/$1" && return
  done
  return 1
}

link_unpacked() {
  [[ $1 != *.so ]] || { link_library "$1" "../debian/usr/lib/$1"; return; }
  ln -sfn ../../scripts/run-debian.sh "$tools/bin/$1"
  starts "$tools/bin/$1" && return
  rm "$tools/bin/$1"
  return 1
}

link_system() {
  [[ $1 != *.so ]] || { link_library "$1" /usr/lib{,64}/{,*/}"$1"; return; }
  local found
  while read -r found; do
    if [[ ! ${found%/*} -ef $tools/bin ]] && starts "$found"; then
      ln -sfn "$found" "$tools/bin/$1"
      return
    fi
  done < <(PATH=$PATH:/usr/sbin:/usr/libexec type -aP "$1")
  return 1
}

programs=() packages=()
for pair in "$@"; do
  program=${pair%%=*}
  [[ -L $tools/bin/$program ]] && starts "$tools/bin/$program" && continue
  link_unpacked "$program" || link_system "$program" || {
    programs+=("$program")
    [[ " ${packages[*]-} " == *" ${pair#*=} "* ]] || packages+=("${pair#*=}")
  }
done
((${#programs[@]})) || exit 0

give_up() {
  local names="${packages[*]%-core}"
  local line="sudo apt-get install $names"
  if command -v dnf >/dev/null; then
    line="sudo dnf install ${names/mariadb-client/mariadb}"
  elif command -v brew >/dev/null; then
    names=${names/ mariadb-client/}
    line="brew install ${names/mariadb-server/mariadb}"
  fi
  echo "Could not install ${programs[*]} into .tools. Run: $line" >&2
  exit 1
}
command -v apt-get >/dev/null || give_up

echo "Unpacking ${packages[*]} into .tools/debian" >&2
apt=$tools/apt
mkdir -p "$apt/lists/partial" "$apt/cache/archives/partial" "$tools/debian"
# The system's hooks write outside this folder.
printf '#clear APT::Update::%s;\n' Pre-Invoke Post-Invoke Post-Invoke-Success >"$apt/no-hooks.conf"
private_apt() {
  apt-get -qq -c "$apt/no-hooks.conf" -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt/cache" \
    -o Debug::NoLocking=1 -o APT::Sandbox::User=root "$@" &>>"$apt/log"
}
: >"$apt/log"
# One broken repository fails the update, though the others may have all that is needed.
private_apt update || true
private_apt install --yes --download-only --reinstall --no-install-recommends "${packages[@]}" || {
  tail -n 5 "$apt/log" >&2
  give_up
}
for archive in "$apt"/cache/archives/*.deb; do
  # The C library must stay the one that the system's loader belongs to.
  [[ $archive == */libc6_* ]] || dpkg -x "$archive" "$tools/debian"
  rm "$archive"
done
for program in "${programs[@]}"; do link_unpacked "$program" || give_up; done
