#!/bin/sh
# Writes a mark atomically, or removes it. It emits nothing.
# Arguments: the mark's file, and its content. Without the second argument, the mark is removed.

file=$1 folder=${1%/*}

if [ $# = 1 ]; then
  rm -f "$file"
else
  mkdir -p "$folder"
  trap 'rm -f "$file.new"' EXIT
  printf '%s\n' "$2" >"$file.new"
  persist "$file.new"
  mv -f "$file.new" "$file"
fi
[ ! -d "$folder" ] || persist "$folder"
