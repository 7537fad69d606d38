#!/bin/sh
# Arguments: a member's `snap` folder, and its `wal` folder.

for file in "$1"/*.snap; do [ ! -f "$file" ] || emit snapshot "$file"; done
for file in "$2"/*.wal; do [ ! -f "$file" ] || emit log "$file"; done
[ ! -s "$1/db" ] || emit database
