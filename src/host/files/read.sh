#!/bin/sh
# Emits each file's content (`file:PATH`), and its owner and mode (`access:PATH`).
# Arguments: the paths. Any path that is not a regular file is skipped.

for path; do
  [ -f "$path" ] || continue
  emit_file "file:$path" "$path"
  emit "access:$path" "$(stat -Lc '%U %a' "$path")"
done
