#!/bin/sh
# Arguments: the program's manifest or nothing, `put` or `restore`, and the backup folder.
# For `put`, then: the mark's file and content, and PATH PURPOSE OWNER MODE for each file. Input: a line of base64 for each.

manifest=$1 action=$2 backups=$3
shift 3

# Sets `path` and `draft`. The kubelet reads whatever is in its folder, so a manifest's draft goes beside that.
locate() {
  path=$(readlink -f "$1")
  folder=${path%/*}
  [ "$1" != "$manifest" ] || folder=${folder%/*}
  draft=$folder/.${path##*/}.scaleup
}

# Arguments: a file, and the part of the backup folder. The first version is the one to go back to.
keep() {
  [ ! -e "$backups/$2$1" ] && [ ! -e "$backups/absent$1" ] || return 0
  make_backup_folder "$backups/$2${1%/*}"
  if [ -e "$1" ]; then copy_whole "$1" "$backups/$2$1"; else : >"$backups/$2$1"; fi
}

# Takes the content on its input. A file that is there keeps its owner, group and mode, unless a password is added to one
# that all may read. Arguments: the owner and the mode of a new file, and the purpose.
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
    # The kubelet leaves an empty file, which all may read, where a key is missing.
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

# The files in one part of the backup folder.
kept_in() { [ ! -d "$backups/$1" ] || find "$backups/$1" -type f ! -name '*.scaleup' -printf '/%P\n'; }

# Somebody may have edited it since, and a full disk must not stop its undoing.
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
