#!/bin/sh
# Moves files into place. If a destination exists, the script backs it up first and emits `changed`.
# Arguments: the backup folder, then FROM TO for each file. If FROM is empty, TO is backed up and removed.

backups=$1
shift
while [ $# -gt 0 ]; do
  if [ -e "$2" ]; then
    make_backup_folder "$(dirname "$backups$2")"
    copy_whole "$2" "$backups$2"
    emit changed
  fi
  if [ -n "$1" ]; then
    mkdir -p "${2%/*}"
    mv -f "$1" "$2"
    label_file "$2"
    rmdir "${1%/*}" 2>/dev/null || true
  else
    rm -f "$2"
  fi
  [ ! -d "${2%/*}" ] || persist "${2%/*}"
  shift 2
done
