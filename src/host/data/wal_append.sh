#!/bin/sh
# Appends records to a stopped member's write-ahead log, atomically. It emits nothing.
# Arguments: the log file, the offset at which its last record ends, the new records in base64, a backup folder, the
# `snap` folder if etcd is to rebuild it from the log (or empty), the bytes of the old cluster ID in hexadecimal and of
# the new one in base64 (or both empty), then the folders to back up first.

file=$1 offset=$2 records=$3 backup=$4 snap=$5 old_id=$6 new_id=$7
shift 7

# The ID is among the first records of a log file. A file that lacks the old ID was changed by an interrupted run.
replace_id() {
  start=$(od -An -v -tx1 -N 64 "$1" | tr -d ' \n')
  before=${start%%"$old_id"*}
  [ "$before" != "$start" ] || return 0
  printf %s "$new_id" | base64 -d | dd of="$1" bs=1 seek=$((${#before} / 2)) conv=notrunc 2>/dev/null ||
    fail "can't write to $1"
  persist "$1"
}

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
if [ -n "$new_id" ]; then
  # The last file gets the new ID last, together with the records. Until then the log counts as the old cluster's.
  for earlier in "${file%/*}"/*.wal; do [ "$earlier" = "$file" ] || replace_id "$earlier"; done
  replace_id "$draft"
fi
mv -f "$draft" "$file"
persist "${file%/*}"
if [ -n "$snap" ]; then
  # These files were copied to the backup folder above.
  rm -f "$snap"/*.snap "$snap"/*.snap.db "$snap/db"
  [ ! -d "$snap" ] || persist "$snap"
fi
