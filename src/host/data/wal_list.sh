#!/bin/sh
# Lists a member's raft snapshots, received databases and log files. Arguments: its `snap` folder and its `wal` folder.
# It also emits stamps of the newest log file and of the database, so that the caller can tell if they change.

for file in "$1"/*.snap; do [ ! -f "$file" ] || emit snapshot "$file"; done
for file in "$1"/*.snap.db; do [ ! -f "$file" ] || emit received_database "$file"; done
newest=''
for file in "$2"/*.wal; do [ ! -f "$file" ] || { newest=$file && emit log "$file"; }; done
[ -z "$newest" ] || emit log_stamp "$(stamp "$newest")"
# Before etcd repairs a log file, it copies it to NAME.broken.
[ ! -f "$newest.broken" ] || emit bytes_before_repair "$(stat -Lc %s "$newest.broken")"
[ ! -s "$1/db" ] || emit database "$(stamp "$1/db")"
