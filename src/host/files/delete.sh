#!/bin/sh
# Deletes files without a backup, and emits `changed` if any existed. Arguments: the files.

for file; do
  [ -e "$file" ] || continue
  rm -f "$file"
  persist "${file%/*}/"
  emit changed
done
