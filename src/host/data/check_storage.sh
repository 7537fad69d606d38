#!/bin/sh
# Arguments: the folder of a member's log, which may be empty, then the folders to describe.

for file in "$1"/*.wal; do [ -z "$1" ] || [ ! -f "$file" ] || emit has_log; done
shift
for folder; do describe_storage "$folder"; done
