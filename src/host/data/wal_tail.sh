#!/bin/sh
# Says whether a file of the log has anything but zeros from a byte on, and how long it is.
# Arguments: the file, and that byte, counted from one.

first=$({ tail -c "+$2" "$1" || echo unreadable; } 2>/dev/null | tr -d '\000' | head -c 1 | od -An -tx1)
[ -z "$first" ] || emit has_bytes
emit bytes "$(stat -Lc %s "$1" 2>/dev/null || echo 0)"
emit stamp "$(stamp "$1")"
