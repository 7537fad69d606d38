#!/bin/sh
# Moves the log of data that was just restored to where etcd looks for it.
# Arguments: the data folder, and the separate log folder.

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
