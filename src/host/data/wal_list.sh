#!/bin/sh
# Arguments: a member's `snap` folder, and its `wal` folder.

for file in "$1"/*.snap; do [ ! -f "$file" ] || emit snapshot "$file"; done
for file in "$1"/*.snap.db; do [ ! -f "$file" ] || emit received_database "$file"; done
newest=''
for file in "$2"/*.wal; do [ ! -f "$file" ] || { newest=$file && emit log "$file"; }; done
[ -z "$newest" ] || emit log_stamp "$(stamp "$newest")"
# etcd keeps a copy of a file before it repairs it.
[ ! -f "$newest.broken" ] || emit bytes_before_repair "$(stat -Lc %s "$newest.broken")"
[ ! -s "$1/db" ] || emit database "$(stamp "$1/db")"
