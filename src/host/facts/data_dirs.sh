#!/bin/sh
# Inspects the disks and routes of a host that the run may change. It always emits the version of etcd's package, and
# describes any data in /var/lib/etcd. Each argument adds to that:
#   foreign=FOLDER   Marks the folder as another etcd's, so that its data is not described.
#   data=FOLDER      Describes the member data in it, and names any unrelated entry (`tenant`).
#   space=FOLDER     Emits the free space.
#   storage=FOLDER   Runs describe_storage (storage.lib.sh).
#   probe=FOLDER     Says whether it holds a database.
#   volumes=STORE    Looks for data that no etcd is using, in a container engine's volumes.
#   mounted=FOLDER   Does the same in a folder that a container mounts.
#   program=PATH     Emits the version of that etcd binary, and of its backups.
#   route=ADDRESS    Emits the source address of the route to it, and whether it is this host's own.

# Succeeds if a database is missing, or has not grown past its initial size and holds no key.
is_blank_database() {
  [ -f "$1" ] || return 0
  [ -z "$(find "$1" -size +17M)" ] || return 1
  # etcd stores each key under its revision, which is two 64-bit numbers with an underscore between them.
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
  # An argument often names a folder that was already found. Describe it once, because searching its log is slow.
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
    # An etcd that fails before it joins leaves only a database and wal.tmp.
    [ -n "$(find "$folder/member" -type f ! -path '*/wal.tmp/*' ! -path '*/snap/db')" ] || emit never_joined
    return 0
  fi
  [ "$files" != 1 ] || emit whole_history
  emit log "$(head -c 4194304 "$newest" | gzip -1 | base64 | tr -d '\n')"
  # Look for v2 keys in the files, because the v2 API may be switched off while its keys still exist.
  if grep -qszaE "(PUT|POST)$(printf '\032')..?/1/|\"Path\":\"/1/" \
    "$folder"/member/snap/*.snap "$folder"/member/wal/*.wal; then
    emit v2_keys
  fi
}

# Emits `idle_data` for each data folder in or at $1 that no etcd is using. A running etcd locks its database.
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
