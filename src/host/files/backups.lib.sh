#!/bin/sh
# A library for scripts that undo put.sh.

# Restores a file from its backup, or deletes it if it didn't exist before. Arguments: the backup folder, and the path.
restore_file() {
  path=$(readlink -f "$2") || return 0
  if [ -e "$1$2" ]; then
    [ "$(cksum <"$1$2")" = "$(cksum 2>/dev/null <"$path")" ] || copy_whole "$1$2" "$path"
    chown --reference="$1$2" "$path"
    chmod --reference="$1$2" "$path"
    label_file "$path"
  elif [ -e "$1$2.absent" ] && [ -f "$path" ]; then
    rm -f "$path"
  fi
}
