#!/usr/bin/env bash
# Runs the unpacked Debian program that it is linked as in .tools/bin. It stores no path, so the checkout can move.
root=$(dirname "$(readlink -f "$0")")/../.tools/debian
name=${0##*/}
program=$(PATH=$root/usr/sbin:$root/usr/bin type -P "$name") || exit 127

machine=$(uname -m)-linux-gnu
export LD_LIBRARY_PATH=$root/usr/lib/$machine:$root/lib/$machine
case $name in
  sysbench) export LUA_PATH="$root/usr/share/sysbench/?.lua;;" MARIADB_PLUGIN_DIR=$root/usr/lib/$machine/libmariadb3/plugin ;;
  pt-*) PERL5LIB=$root/usr/share/perl5:$(echo "$root/usr/lib/$machine"/perl5/*) && export PERL5LIB ;;
  mariadb-install-db)
    # It splits its base folder at spaces, so it gets a relative one. Other paths must be absolute.
    cd "$root" && set -- "$@" --basedir=usr
    ;;
esac
exec "$program" "$@"
