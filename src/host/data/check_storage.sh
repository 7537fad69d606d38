#!/bin/sh
# Emits `has_log` if a member has a write-ahead log, and runs describe_storage (storage.lib.sh) on some folders.
# Arguments: the log folder (or an empty string), then the folders to describe.

for file in "$1"/*.wal; do [ -z "$1" ] || [ ! -f "$file" ] || emit has_log; done
shift
for folder; do describe_storage "$folder"; done
