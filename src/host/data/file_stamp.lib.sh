#!/bin/sh
# A library for scripts that must notice when a file changes. `stamp` prints a file's inode, size and mtime.

stamp() { stat -Lc '%i %s %y' "$1" 2>/dev/null || true; }
