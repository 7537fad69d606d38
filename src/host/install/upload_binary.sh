#!/bin/sh
# Receives or downloads a binary or an archive, checks its SHA-256, and stages it for install_binaries.sh. The file is
# staged under the install folder, because /tmp may be mounted noexec. The script emits nothing.
# Arguments: the install folder, the file's name, its SHA-256, and `content` or `url` to say what stdin holds.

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
