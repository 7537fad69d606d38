#!/bin/sh
# Argument: a file.

[ -f "$1" ] || fail "there is no file $1"
emit seconds "$(stat -Lc %Y "$1")"
