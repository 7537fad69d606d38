#!/bin/sh
# Arguments: the folder of scaleup's backups, then the files in which a CA's key has been found on this host.

backups=$1
shift
# A run that writes a file where there was none leaves a note of that among its backups.
for file; do
  for note in "$backups"/*/files"$file".absent; do
    [ ! -e "$note" ] || emit placed "$file"
  done
done
[ -d "$backups" ] || exit 0
find "$backups" -type f -path "$backups/*/files/*" \( -name '*.key' -o -name '*-key.pem' \) -size -64k |
  while read -r file; do emit backed_up "$file"; done
