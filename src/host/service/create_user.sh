#!/bin/sh
# Creates a unit's user and working folder if they are missing, and then emits `changed`.
# Arguments: the user and the folder. Either may be empty.

if [ -n "$1" ] && ! id "$1" >/dev/null 2>&1; then
  group=--user-group
  ! getent group "$1" >/dev/null || group=--gid=$1
  useradd --system "$group" --no-create-home --home-dir /nonexistent --shell /sbin/nologin -- "$1" 2>/dev/null ||
    fail "can't create the user $1"
  emit changed
fi
if [ -n "$2" ] && [ ! -d "$2" ]; then
  mkdir -p "$2"
  chown "$(with_group "${1:-root}")" "$2"
  emit changed
fi
