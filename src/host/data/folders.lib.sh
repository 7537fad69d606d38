#!/bin/sh
# A library for scripts that deal with a separate log folder (etcd's wal-dir).

is_mount_or_link() { [ -L "$1" ] || mountpoint -q "$1"; }

# Succeeds if a user ($1) can't write to a folder ($2). It fails for root, and for a user that doesn't exist yet, such
# as a systemd DynamicUser.
is_closed_to() {
  id -- "${1:-root}" >/dev/null 2>&1 || return 1
  status=0
  chroot --userspec="${1:-root}" / test -w "$2" 2>/dev/null || status=$?
  [ "$status" = 1 ]
}

first_entry() { find "$1/" -mindepth 1 -maxdepth 1 ! -name lost+found | head -n 1; }
