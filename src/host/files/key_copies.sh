#!/bin/sh
# Finds the copies of a CA's key that scaleup may have made on this host.
# Arguments: the folder of scaleup's backups, then the files in which the key has been found.
# Emits `placed` for each of those that scaleup created, and `backed_up` for every key file in the backups.

backups=$1
shift
# When a run creates a file, it leaves PATH.absent in its backups.
for file; do
  for note in "$backups"/*/files"$file".absent; do
    [ ! -e "$note" ] || emit placed "$file"
  done
done
[ -d "$backups" ] || exit 0
find "$backups" -type f -path "$backups/*/files/*" \( -name '*.key' -o -name '*-key.pem' \) -size -64k |
  while read -r file; do emit backed_up "$file"; done
