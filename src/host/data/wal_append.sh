#!/bin/sh
# Adds records to a stopped member's log, all or none.
# Arguments: the file, where its last record ends, the records in base64, a backup folder, the `snap` folder if etcd is
# to rebuild it from the log, and the member's data.

file=$1 offset=$2 records=$3 backup=$4 snap=$5
shift 5

for store; do copy_into "$store" "$backup" || fail "can't copy $store to $backup"; done
# etcd ignores what ends in .tmp.
draft=$file.tmp
trap 'rm -f "$draft"' EXIT
cp -a "$file" "$draft"
truncate -s "$offset" "$draft"
printf %s "$records" | base64 -d >>"$draft"
# etcd makes each file 64 MB long. After a crash, a shorter one could be mistaken for a truncated one.
truncate -s '>64000000' "$draft"
persist "$draft"
mv -f "$draft" "$file"
persist "${file%/*}"
if [ -n "$snap" ]; then
  # The backup has them.
  rm -f "$snap"/*.snap "$snap"/*.snap.db "$snap/db"
  [ ! -d "$snap" ] || persist "$snap"
fi
