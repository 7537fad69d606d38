#!/bin/sh
# Goes in front of the scripts that deal with a separate log folder.

is_mount_or_link() { [ -L "$1" ] || mountpoint -q "$1"; }

# Whether a user may not make anything in a folder. Root, and a user that systemd makes up, pass.
is_closed_to() {
  id -- "${1:-root}" >/dev/null 2>&1 || return 1
  status=0
  chroot --userspec="${1:-root}" / test -w "$2" 2>/dev/null || status=$?
  [ "$status" = 1 ]
}

first_entry() { find "$1/" -mindepth 1 -maxdepth 1 ! -name lost+found | head -n 1; }
