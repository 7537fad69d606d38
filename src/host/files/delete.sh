#!/bin/sh
# Arguments: files that are to go with no backup.

for file; do
  [ -e "$file" ] || continue
  rm -f "$file"
  persist "${file%/*}/"
  emit changed
done
