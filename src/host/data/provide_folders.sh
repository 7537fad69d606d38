#!/bin/sh
# Arguments: etcd's user; the folder of a log that etcd is to start, or nothing; then folders that it must write to.

user=$1 log=$2
shift 2

if [ -d "$log" ]; then
  if is_mount_or_link "$log"; then emit fixed_log_folder && exit; fi
  entry=$(first_entry "$log")
  [ -z "$entry" ] || { emit in_the_way "$entry" && exit; }
fi

for folder; do
  if [ -d "$folder" ]; then
    is_closed_to "$user" "$folder" || continue
    # An empty one, such as a new disk, is nobody else's.
    [ -z "$(first_entry "$folder")" ] || { emit closed "$folder" && exit; }
  fi
  mkdir -p "$folder"
  chown "$(with_group "$user")" "$folder"
  label_data "$folder"
  emit changed
done
