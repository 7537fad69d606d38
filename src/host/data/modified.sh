#!/bin/sh
# Emits a file's mtime as `seconds`. Argument: the file.

[ -f "$1" ] || fail "there is no file $1"
emit seconds "$(stat -Lc %Y "$1")"
