#!/bin/sh
# Moves unpacked data into place. Arguments: the folder it was unpacked in, the data folder, the log's folder if that is
# apart, and etcd's user if known.

folder=$1 data=$2 log=$3 user=$4

[ ! -e "$data/member" ] || fail "$data/member is in the way"
[ -z "$user" ] || chown "$user:" "$data"
chmod 700 "$data"
chown -R --reference="$data" "$folder/data/member"
if [ -n "$log" ]; then
  mkdir -p "$log"
  [ -z "$(find "$log/" -name '*.wal')" ] || fail "the log in $log is in the way"
  chown --reference="$data" "$log"
  chmod 700 "$log"
  mv "$folder/data/member/wal/"*.wal "$log/"
  rm -r "$folder/data/member/wal"
  label_data "$log"
  flush "$log"
fi
mv -T "$folder/data/member" "$data/member"
label_data "$data"
sync "$data"
rm -r "$folder"
