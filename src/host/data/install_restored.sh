#!/bin/sh
# Moves the data that snapshot_restore.sh has unpacked into the data folder. It emits nothing.
# Arguments: the folder it was unpacked in, the data folder, and etcd's user (empty if unknown).

folder=$1 data=$2 user=$3

[ ! -e "$data/member" ] || fail "$data/member is in the way"
[ -z "$user" ] || chown "$(with_group "$user")" "$data"
chmod 700 "$data"
chown -R --reference="$data" "$folder/data/member"
mv -T "$folder/data/member" "$data/member"
label_data "$data"
persist "$data"
rm -r "$folder"
