#!/bin/sh
# Lets etcd's user into its own folders, and names any other that it can't enter.
# Arguments: the unit, its user, the folder of its certificates, then the paths that it must reach.

unit=$1 user=$2 own=$3
shift 3

# systemd may make the user up as the unit starts.
uid=$(id -u -- "$user" 2>/dev/null) || exit 0
of_unit() { systemctl show "$unit" -p "$1" | cut -d = -f 2; }
group=$(of_unit Group)
group=${group:-$(id -g -- "$user")}
groups=$(echo "$(id -G -- "$user") $(of_unit SupplementaryGroups)" | xargs | tr ' ' ,)

is_closed() {
  status=0
  chroot --userspec="$uid:$group" --groups="$groups" / test -x "$1" || status=$?
  [ "$status" = 1 ]
}

check() {
  [ -n "$1" ] || return 0
  check "${1%/*}"
  [ -d "$1" ] && is_closed "$1" || return 0
  # Root's group loses nothing by this, and etcd's gains only the way through.
  case $1/ in
    "$own"/* | /var/lib/etcd/) [ "$(stat -Lc %g "$1")" != 0 ] || { chmod g=x "$1" && chgrp "$group" "$1"; } ;;
  esac
  ! is_closed "$1" || { emit closed "$1" && exit; }
}

for path; do
  case $path in /*) check "${path%/*}" ;; esac
done
