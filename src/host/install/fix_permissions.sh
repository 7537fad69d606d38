#!/bin/sh
# Makes sure that etcd's user can enter every folder above some paths. It changes only /var/lib/etcd, and the
# certificate folder with its subfolders. It emits `closed` for the first folder that the user still can't enter.
# Arguments: the unit, its user, the certificate folder, then the paths that etcd must reach.

unit=$1 user=$2 own=$3
shift 3

# The user may not exist until the unit starts (DynamicUser), and then there is nothing to check.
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
  # Change the group only if it is root's, which loses nothing. etcd's group may then enter the folder, but not list it.
  case $1/ in
    "$own"/* | /var/lib/etcd/) [ "$(stat -Lc %g "$1")" != 0 ] || { chmod g=x "$1" && chgrp "$group" "$1"; } ;;
  esac
  ! is_closed "$1" || { emit closed "$1" && exit; }
}

for path; do
  case $path in /*) check "${path%/*}" ;; esac
done
