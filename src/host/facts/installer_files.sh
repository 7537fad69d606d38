#!/bin/sh
# Describes what an installer has set up around etcd. It emits the parts of the data folder that are symlinks or mount
# points, the certificates that have a key beside them, and the etcdctl.env and etcdctl.sh files that hold no login.
# Arguments: etcd's data folder, the folder of its certificates, then the folders to search for those etcdctl files.

if [ -L "$1/member/wal" ] && [ -d "$1/member/wal" ]; then emit linked_log "$(readlink -f "$1/member/wal")"; fi
for folder in "$1/member" "$1/member/snap" "$1/member/wal"; do
  if [ -d "$folder" ] && is_mount_or_link "$folder" && ! { [ -L "$folder" ] && [ "${folder##*/}" = wal ]; }; then
    emit data_on_other_disk "$folder"
  fi
done
shift
for file in "${1:-/nowhere}"/*.crt "${1:-/nowhere}"/*.pem; do
  for key in "${file%.*}.key" "${file%.*}-key.pem"; do
    [ -f "$key" ] || continue
    emit certificate "$file"
    emit key "$key"
    emit pem "$(sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p' "$file")"
  done
done
shift
for folder; do
  for file in "$folder"/etcdctl.env "$folder"/etcdctl.sh; do
    if [ ! -f "$file" ] || grep -qiE 'password|ETCDCTL_USER|--user' "$file"; then continue; fi
    emit helper "$file"
    emit mode "$(stat -Lc %a "$file")"
    emit_file text "$file"
  done
done
