#!/bin/sh
# Moves a restored write-ahead log from the data folder to etcd's wal-dir. It emits nothing.
# Arguments: the data folder, and the wal-dir.

restored=$1/member/wal log=$2

[ -d "$restored" ] && [ "$(readlink -f "$restored")" != "$(readlink -m "$log")" ] || exit 0
for file in "$log"/*.wal; do [ ! -e "$file" ] || fail "$file is in the way"; done
mkdir -p "$log"
chown --reference="$restored" "$log"
chmod 700 "$log"
cp -p "$restored"/*.wal "$log/"
label_data "$log"
flush "$log"
rm -r "$restored"
