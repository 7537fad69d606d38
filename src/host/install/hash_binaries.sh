#!/bin/sh
# Arguments: paths. One that is missing, or is a script, is left out.

for path; do
  ! is_program "$path" || emit "$path" "$(sha256sum <"$path" | cut -d ' ' -f 1 | tr -d '\n')"
done
