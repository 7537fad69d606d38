#!/bin/sh
# Says whether a file has anything but zeros from a byte on. Arguments: the file, and that byte, counted from one.

first=$({ tail -c "+$2" "$1" || echo unreadable; } 2>/dev/null | tr -d '\000' | head -c 1 | od -An -tx1)
[ -z "$first" ] || emit has_bytes
emit stamp "$(stamp "$1")"
