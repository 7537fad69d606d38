#!/bin/sh
# Checks the paths that a member's settings name. Emits `fixed_log_folder` if etcd can't replace its log folder.
# Arguments: etcd's user and its separate log folder (either may be empty), then KEY SETTING PATH for each file. If PATH
# is missing, the script emits KEY with SETTING as its value.

user=$1 log=$2
shift 2

if [ -d "$log" ]; then
  if is_mount_or_link "$log" || is_closed_to "$user" "${log%/*}/"; then emit fixed_log_folder; fi
fi
while [ $# -ge 3 ]; do
  [ -f "$3" ] || emit "$1" "$2"
  shift 3
done
