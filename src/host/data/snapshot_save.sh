#!/bin/sh
# Saves a snapshot from stdin, and keeps it only if its checksum is right. etcd ends the stream with the SHA-256 of
# everything before it. The script emits nothing.
# Arguments: the file to write, and optionally a folder above it that other users must be able to enter.

file=$1 part=$1.part$$
mkdir -p "${2:-/}"
make_backup_folder "$(dirname "$file")"
umask 077
trap 'rm -f "$part"' EXIT
exec 7<&0
cat <&7 >"$part" &
receiver=$!
# This watchdog ends the transfer if nothing arrives for 20 s. Otherwise a sender that has vanished would leave the
# script holding the host's lock for hours.
(
  size=0
  while sleep 20 && now=$(stat -c %s "$part"); do
    [ "$now" != "$size" ] || kill "$receiver"
    size=$now
  done
) >/dev/null 2>&1 7<&- &
watchdog=$!
status=0
wait "$receiver" || status=$?
kill "$watchdog" 2>/dev/null || true
[ "$status" = 0 ] || fail "the snapshot could not be received"
computed=$(head -c -32 "$part" | sha256sum | cut -d ' ' -f 1)
[ "$computed" = "$(tail -c 32 "$part" | od -An -v -tx1 | tr -d ' \n')" ] || fail "the snapshot's checksum is wrong"
persist "$part"
mv "$part" "$file"
