#!/bin/sh
# Writes files, and backs up the old ones. All are written to temporary files before any is renamed into place, so that
# a certificate and its key change together. The script emits nothing.
# Arguments: the backup folder, then PATH OWNER MODE for each file. Stdin: one line of base64 for each file.

backups=$1
shift

each_file() {
  step=$1
  shift
  while [ $# -gt 0 ]; do
    [ -d "${1%/*}/" ] || mkdir -p "${1%/*}"
    path=$(readlink -f "$1")
    "$step" "$1" "$2" "$3" "${path%/*}/.${path##*/}.scaleup"
    shift 3
  done
}

stage() {
  [ ! -e "$path" ] || [ -f "$path" ] || fail "$1 leads to $path, which is not a file; if it is a masked unit, unmask it"
  read -r content || fail "the upload was cut short"
  rm -f "$4"
  (umask 077 && set -C && : >"$4")
  # If the owner stays the same, keep the group too, because etcd may need it to read the file.
  if [ -e "$path" ] && [ "$(stat -c %U "$path")" = "$2" ]; then
    chown -h --reference="$path" "$4"
  else
    chown -h "$(with_group "$2")" "$4"
  fi
  chmod "$3" "$4"
  printf '%s' "$content" | base64 -d | dd of="$4" conv=fsync oflag=nofollow status=none
  # Don't overwrite a backup: a restore must bring back the first version that this run found.
  [ ! -e "$backups$1" ] && [ ! -e "$backups$1.absent" ] || return 0
  [ -d "$backups${1%/*}" ] || make_backup_folder "$backups${1%/*}"
  if [ -e "$1" ]; then copy_whole "$1" "$backups$1"; else : >"$backups$1.absent"; fi
}

commit() { mv -f "$4" "$path"; }
label() { label_file "$path"; }
settle() { persist "${path%/*}/"; }

each_file stage "$@"
each_file commit "$@"
! has_selinux || each_file label "$@"
each_file settle "$@"
