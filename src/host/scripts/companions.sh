#!/bin/sh
# Arguments: etcd's data folder, the folder of its certificates, then folders that may hold helpers for etcdctl.

if [ -L "$1/member/wal" ] && [ -d "$1/member/wal" ]; then emit linked_log "$(readlink -f "$1/member/wal")"; fi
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
