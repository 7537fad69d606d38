#!/bin/sh
# Undoes put_files. Arguments: the backup folder, then paths.

backups=$1
shift
for name; do
  path=$(readlink -f "$name") || continue
  if [ -e "$backups$name" ]; then
    [ "$(cksum <"$backups$name")" = "$(cksum 2>/dev/null <"$path")" ] || copy_whole "$backups$name" "$path"
    chown --reference="$backups$name" "$path"
    chmod --reference="$backups$name" "$path"
    label_file "$path"
  elif [ -e "$backups$name.absent" ]; then
    rm -f "$path"
  fi
done
