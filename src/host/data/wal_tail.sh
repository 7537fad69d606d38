#!/bin/sh
# Checks whether the rest of a write-ahead log file is all zeros. Arguments: the file, and the first byte to check,
# counted from 1. Emits `has_bytes` if it isn't or can't be read, then the file's size (`bytes`) and `stamp`.

first=$({ tail -c "+$2" "$1" || echo unreadable; } 2>/dev/null | tr -d '\000' | head -c 1 | od -An -tx1)
[ -z "$first" ] || emit has_bytes
emit bytes "$(stat -Lc %s "$1" 2>/dev/null || echo 0)"
emit stamp "$(stamp "$1")"
