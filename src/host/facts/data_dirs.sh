#!/bin/sh
# What matters on a host that may change. Arguments: foreign=FOLDER, data=FOLDER,
# space=FOLDER, storage=FOLDER, probe=FOLDER, volumes=STORE, mounted=FOLDER, program=PATH and route=ADDRESS.

# Whether a database is of its first size, and holds no key.
is_blank_database() {
  [ -f "$1" ] || return 0
  [ -z "$(find "$1" -size +17M)" ] || return 1
  # A key is filed under its revision: two 64-bit numbers around an underscore.
  zero=$(printf '\001')
  ! tr '\000\n' '\001\002' <"$1" | grep -qaE "$zero{3}.{5}_$zero{7}"
}

foreign='' described=''
for argument; do
  case $argument in foreign=*) foreign="$foreign<$(readlink -f "${argument#*=}")>" || true ;; esac
done

describe_data() {
  folder=$(readlink -f "$1") || return 0
  case $foreign in *"<$folder>"*) emit "tenant:$1" "another etcd's data" && return ;; esac
  [ -d "$folder/member" ] || return 0
  # A folder is often both named and found, and searching its logs is slow.
  case $described in *"<$folder>"*) return 0 ;; esac
  described="$described<$folder>"
  emit data "$folder"
  emit kibibytes "$(du -sk "$folder/member" | cut -f 1)"
  emit db_kibibytes "$(du -k "$folder/member/snap/db" 2>/dev/null | cut -f 1)"
  newest='' files=0
  for file in "$folder"/member/snap/*.snap "$folder"/member/wal/*.wal; do
    [ ! -f "$file" ] || { newest=$file && files=$((files + 1)); }
  done
  if [ "$files" -le 1 ] && is_blank_database "$folder/member/snap/db"; then emit blank_database; fi
  if [ -z "$newest" ]; then
    # What a start leaves when it fails before joining.
    [ -n "$(find "$folder/member" -type f ! -path '*/wal.tmp/*' ! -path '*/snap/db')" ] || emit never_joined
    return 0
  fi
  [ "$files" != 1 ] || emit whole_history
  emit log "$(head -c 4194304 "$newest" | gzip -1 | base64 | tr -d '\n')"
  # Read off the disk, since the v2 API may be switched off while its keys are still there.
  if grep -qszaE "(PUT|POST)$(printf '\032')..?/1/|\"Path\":\"/1/" \
    "$folder"/member/snap/*.snap "$folder"/member/wal/*.wal; then
    emit v2_keys
  fi
}

# Argument: a folder that a container may mount. A running etcd holds a lock on its database.
find_idle_data() {
  for file in "$1"/member/snap/db "$1"/*/member/snap/db; do
    if [ -f "$file" ] && flock -ns 6 6<"$file"; then emit idle_data "$(readlink -f "${file%/member/snap/db}")"; fi
  done
}

emit package "$(package_version)"
for folder in /var/lib/etcd /var/lib/etcd/*; do
  case $folder in */openshift-backup*) ;; *) describe_data "$folder" ;; esac
done
for argument; do
  value=${argument#*=}
  case $argument in
    data=/var/lib/etcd | data=/var/lib/etcd/*) describe_data "$value" ;;
    data=*)
      describe_data "$value"
      [ ! -d "$value" ] || emit "tenant:$value" "$(find "$value/" -mindepth 1 -maxdepth 1 \
        ! -name 'member*' ! -name lost+found ! -name 'scaleup-*' | head -n 1)"
      ;;
    space=*)
      folder=$value
      while [ ! -d "$folder" ]; do folder=$(dirname "$folder"); done
      emit "space:$value" "$(stat -fc '%a %S' "$folder")"
      ;;
    storage=*) describe_storage "$value" ;;
    probe=*) [ ! -e "$value/member/snap/db" ] || emit "holds_data:$value" ;;
    volumes=*) for volume in "$value"/volumes/*/_data; do find_idle_data "$volume"; done ;;
    mounted=*) find_idle_data "$value" ;;
    program=*)
      emit "program:$value" "$(version_of "$value")"
      for kept in /var/backups/scaleup/*/files"$value"; do
        [ ! -f "$kept" ] || emit kept_program "$(version_of "$kept") ${kept%/*}"
      done
      ;;
    route=*)
      case $value in
        *:* | *[0-9].*[0-9].*[0-9].*[0-9]) ip=$value ;;
        *) ip=$(timeout 5 getent ahosts "$value" | sed -n '1s/ .*//p') ;;
      esac
      route=$(ip route get "$ip" 2>/dev/null) || continue
      emit "route:$value" "$(echo "$route" | sed -n 's/.* src \([^ ]*\).*/\1/p')"
      case $route in local\ *) emit "own:$value" ;; esac
      ;;
  esac
done
