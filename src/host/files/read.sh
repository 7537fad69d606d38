#!/bin/sh
# Arguments: paths. One that is not a regular file is left out.

for path; do
  [ -f "$path" ] || continue
  emit_file "file:$path" "$path"
  emit "access:$path" "$(stat -Lc '%U %a' "$path")"
done
