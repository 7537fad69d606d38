#!/bin/sh
# Creates the folders that etcd writes to, and gives them to etcd's user.
# Arguments: the user, the folder in which etcd will start a new log (or empty), then the folders to create.
# Emits `changed`, or the reason it stopped: `fixed_log_folder` (the log folder is a mount point or a symlink),
# `in_the_way` (it is not empty) or `closed` (a folder has files in it, and the user can't write to it).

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
    # It is safe to take over an empty folder, such as a new disk, because nothing else uses it.
    [ -z "$(first_entry "$folder")" ] || { emit closed "$folder" && exit; }
  fi
  mkdir -p "$folder"
  chown "$(with_group "$user")" "$folder"
  label_data "$folder"
  emit changed
done
