#!/bin/sh
# Undoes put_files. Arguments: the backup folder, then paths.

backups=$1
shift
for name; do
  path=$(readlink -f "$name") || continue
  if [ -e "$backups$name" ]; then
    cp -p "$backups$name" "$path.scaleup"
    mv -f "$path.scaleup" "$path"
  elif [ -e "$backups$name.absent" ]; then
    rm -f "$path"
  fi
done
