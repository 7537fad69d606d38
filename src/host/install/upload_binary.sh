#!/bin/sh
# Arguments: the folder that etcd goes in, the file's name, its SHA-256, and whether the input is its `content` or `url`.
# It is kept in that folder, since /tmp may forbid running it.

staging=$1/.scaleup-programs sha256=$3
file=$staging/$2
mkdir -p "$1"
make_backup_folder "$staging"
trap '[ -n "${is_whole-}" ] || rm -rf "$staging"' EXIT

if [ "$4" = content ]; then
  timeout 1200 cat >"$file"
elif has curl; then
  sed 's/["\\]/\\&/g; s/.*/url "&"/' |
    curl --config - --fail --silent --show-error --location --globoff --connect-timeout 20 --max-time 1200 --output "$file"
elif has wget; then
  timeout 1200 wget --input-file - --quiet --tries 2 --timeout 20 --output-document "$file" || fail "wget failed with status $?"
else
  fail "the host has neither curl nor wget"
fi
found=$(sha256sum <"$file" | cut -d ' ' -f 1)
[ "$found" = "$sha256" ] || fail "its SHA-256 is $found, not $sha256"
is_whole=true
