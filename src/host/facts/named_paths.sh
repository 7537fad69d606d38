#!/bin/sh
# Looks at the paths that a member's settings name.
# Arguments: etcd's user and its separate log folder, each of which may be empty. Then three for each file: the record
# to emit if it is missing, its setting, and its path.

user=$1 log=$2
shift 2

if [ -d "$log" ]; then
  if is_mount_or_link "$log" || is_closed_to "$user" "${log%/*}/"; then emit fixed_log_folder; fi
fi
while [ $# -ge 3 ]; do
  [ -f "$3" ] || emit "$1" "$2"
  shift 3
done
