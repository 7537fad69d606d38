#!/bin/sh
# Replaces a managed client's files (`put`), or brings the old ones back (`restore`) and emits `restored` for each.
# Arguments: the client's static pod manifest (or empty), `put` or `restore`, and the backup folder.
# `put` also takes the mark's path and content, then PATH PURPOSE OWNER MODE for each file. It reads each file's content
# from stdin, as one line of base64.

manifest=$1 action=$2 backups=$3
shift 3

# Sets `path` to a file's real path, and `draft` to its temporary file. The kubelet reads the files in its manifest
# folder, so a manifest's draft goes in the folder above.
locate() {
  path=$(readlink -f "$1")
  folder=${path%/*}
  [ "$1" != "$manifest" ] || folder=${folder%/*}
  draft=$folder/.${path##*/}.scaleup
}

# Backs up a file, unless it has a backup already: a restore must bring back the first version.
# Arguments: the file, and the subfolder of the backup folder (`old`, `trusted` or `absent`).
keep() {
  [ ! -e "$backups/$2$1" ] && [ ! -e "$backups/absent$1" ] || return 0
  make_backup_folder "$backups/$2${1%/*}"
  if [ -e "$1" ]; then copy_whole "$1" "$backups/$2$1"; else : >"$backups/$2$1"; fi
}

# Writes stdin to $draft. An existing file keeps its owner, group and mode, unless it is world-readable and gains a
# password. Arguments: the owner and the mode for a new file, and the file's purpose.
write_draft() {
  rm -f "$draft"
  (umask 077 && set -C && : >"$draft")
  dd of="$draft" conv=fsync oflag=nofollow status=none || { rm -f "$draft" && return 1; }
  if [ "${3-}" = password ] && [ -n "$(find "$path" -perm -o=r)" ]; then
    chown -h "$(stat -c %u:%g "$path")" "$draft"
    [ "$1" = root ] || chgrp -h "$(id -g -- "$1")" "$draft"
    chmod 640 "$draft"
  elif [ -e "$path" ]; then
    cp --attributes-only --preserve=mode,ownership "$path" "$draft"
    # The kubelet creates an empty, world-readable file in place of a missing key. The key must not get that mode.
    [ -s "$path" ] || [ "$2" != 600 ] || chmod go= "$draft"
  else
    chown -h "$1" "$draft"
    chmod "$2" "$draft"
  fi
}

stage() {
  mkdir -p "${1%/*}/"
  locate "$1"
  read -r content || fail "the upload was cut short"
  case $2:$([ -e "$path" ] && echo present) in
    trust:present) keep "$1" trusted ;;
    *:present) keep "$1" old ;;
    config:) keep "$1" absent ;;
  esac
  printf %s "$content" | base64 -d | write_draft "$3" "$4" "$2"
}

commit() {
  locate "$1"
  mv -f "$draft" "$path"
  label_file "$path"
  persist "${path%/*}/"
}

each_file() {
  step=$1
  shift
  while [ $# -gt 0 ]; do
    "$step" "$1" "$2" "$3" "$4"
    shift 4
  done
}

# Prints the original path of each file in one subfolder of the backup folder.
kept_in() { [ ! -d "$backups/$1" ] || find "$backups/$1" -type f ! -name '*.scaleup' -printf '/%P\n'; }

# Saves a file before a restore replaces it, because somebody may have edited it since `put`. A failure is ignored, so
# that a full disk doesn't stop the restore.
keep_rejected() { [ ! -e "$1" ] || { make_backup_folder "$backups/rejected${1%/*}" && cp -p "$1" "$backups/rejected$1"; } || true; }

if [ "$action" = put ]; then
  mark=$1 note=$2
  shift 2
  each_file stage "$@"
  [ ! -d "$backups" ] || flush "$backups"
  mkdir -p "${mark%/*}"
  printf '%s\n' "$note" >"$mark.new"
  persist "$mark.new"
  mv -f "$mark.new" "$mark"
  persist "${mark%/*}"
  each_file commit "$@"
else
  kept_in old | while read -r file; do
    [ "$(cksum <"$backups/old$file")" != "$(cksum 2>/dev/null <"$file")" ] || continue
    keep_rejected "$file"
    locate "$file"
    write_draft root 600 <"$backups/old$file"
    commit "$file"
    emit restored "$file"
  done
  kept_in absent | while read -r file; do
    keep_rejected "$file"
    rm -f "$file"
    emit restored "$file"
  done
fi
