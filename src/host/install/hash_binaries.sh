#!/bin/sh
# Emits the SHA-256 of each binary, with its path as the key. Arguments: the paths. Scripts and missing files are
# skipped.

for path; do
  ! is_program "$path" || emit "$path" "$(sha256sum <"$path" | cut -d ' ' -f 1 | tr -d '\n')"
done
