#!/bin/sh
# Moves a member's data and write-ahead log to the backups. If there is no room, they are only renamed where they are.
# The data folder and the log folder themselves stay, because each may be a mount point.
# Arguments: the data folder, the destination, and the separate log folder (or empty).
# Emits `data` and `log`: where each has ended up.

data=$1 destination=$2 log=$3

# Moves a folder to a path in the backups. Fails, and leaves it, if there is no room.
move_to_backups() {
  make_backup_folder "${2%/*}" || return 1
  if [ "$(stat -c %d "$1")" = "$(stat -c %d "${2%/*}")" ]; then
    mv -T "$1" "$2"
  else
    copy_into "$1" "${2%/*}" && mv -T "${2%/*}/${1##*/}" "$2" && rm -rf "$1"
  fi
}

# If member/wal is a symlink, its target is treated as a separate log folder.
linked=''
if [ -z "$log" ] && [ -L "$data/member/wal" ] && [ -d "$data/member/wal" ]; then
  linked=yes log=$(readlink -f "$data/member/wal")
fi

# The data and the log are both renamed before either is copied, because a copy may take a long time.
old_data='' old_log=''
if [ -d "$data/member" ]; then
  old_data=$(mktemp -u "$data/member.aside.XXXXXX")
  mv -T "$data/member" "$old_data"
fi
for file in "${log:-/nowhere}"/*.wal "${log:-/nowhere}"/*.tmp "${log:-/nowhere}"/*.broken; do
  [ -f "$file" ] || continue
  if [ -z "$old_log" ]; then
    # etcd empties the log folder when it starts a new log, so the old files go beside it. etcd can't replace a mount
    # point or a symlink, so in that case they stay inside.
    if is_mount_or_link "$log"; then old_log=$(mktemp -d "$log/aside.XXXXXX"); else old_log=$(mktemp -d "$log.aside.XXXXXX"); fi
    chown --reference="$file" "$old_log"
  fi
  mv "$file" "$old_log/"
done
[ -z "$linked" ] || rm "$old_data/wal"

if [ -n "$old_data" ]; then
  if move_to_backups "$old_data" "$destination/member"; then emit data "$destination"; else emit data "$old_data"; fi
fi
if [ -n "$old_log" ]; then
  # With the log at member/wal, the backup is a data folder that etcd can start from.
  place=$destination/member/wal
  [ ! -e "$place" ] || place=$destination/wal
  if move_to_backups "$old_log" "$place"; then emit log "$place"; else emit log "$old_log"; fi
fi
