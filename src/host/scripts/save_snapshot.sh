#!/bin/sh
# Arguments: the file, and any folder above it that others must be able to enter.
# Input: etcd's snapshot stream, which ends with the SHA-256 of the rest.

file=$1
mkdir -p "${2:-/}"
make_backup_folder "$(dirname "$file")"
umask 077
trap 'rm -f "$file.part"' EXIT
cat >"$file.part"
computed=$(head -c -32 "$file.part" | sha256sum | cut -d ' ' -f 1)
[ "$computed" = "$(tail -c 32 "$file.part" | od -An -v -tx1 | tr -d ' \n')" ] || fail "the snapshot's checksum is wrong"
sync "$file.part"
mv "$file.part" "$file"
