#!/bin/sh
# Appends records to a stopped member's write-ahead log, atomically. It emits nothing.
# Arguments: the log file, the offset at which its last record ends, the new records in base64, a backup folder, the
# `snap` folder if etcd is to rebuild it from the log (or empty), then the folders to back up first.

file=$1 offset=$2 records=$3 backup=$4 snap=$5
shift 5

for store; do copy_into "$store" "$backup" || fail "can't copy $store to $backup"; done
# etcd ignores files whose names end in .tmp.
draft=$file.tmp
trap 'rm -f "$draft"' EXIT
cp -a "$file" "$draft"
truncate -s "$offset" "$draft"
printf %s "$records" | base64 -d >>"$draft"
# etcd preallocates 64 MB for each log file. After a crash, a shorter file could be mistaken for a truncated one.
truncate -s '>64000000' "$draft"
persist "$draft"
mv -f "$draft" "$file"
persist "${file%/*}"
if [ -n "$snap" ]; then
  # These files were copied to the backup folder above.
  rm -f "$snap"/*.snap "$snap"/*.snap.db "$snap/db"
  [ ! -d "$snap" ] || persist "$snap"
fi
