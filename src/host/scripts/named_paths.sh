#!/bin/sh
# Looks at the paths that a member's settings name.
# Arguments: etcd's user and its separate log folder, each of which may be empty, then SETTING=PATH for each file.

user=$1 log=$2
shift 2

if [ -d "$log" ]; then
  if is_mount_or_link "$log" || is_closed_to "$user" "${log%/*}/"; then emit fixed_log_folder; fi
fi
for file; do
  [ -f "${file#*=}" ] || emit missing "${file%%=*}"
done
