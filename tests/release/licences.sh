#!/usr/bin/env bash
# Fails unless every crate in the binary may be shipped under a permissive licence. With --texts, prints the licences.
set -euo pipefail
cd "$(dirname "$0")/../.."

allowed='0BSD|Apache-2\.0( WITH LLVM-exception)?|BSD-3-Clause|BSL-1\.0|ISC|MIT(-0)?|Unicode-3\.0|Unlicense|Zlib'
crates=$(cargo tree --locked --edges normal,no-proc-macro --prefix none --no-dedupe --format '{p}|{l}' | tail -n +2 | sort -u)

status=0
while IFS='|' read -r crate licence; do
  # Each name must be allowed, even where the crate offers a choice, so that a new one is looked at.
  unknown=$(sed -E "s/[()]//g; s# *(/| OR | AND ) *#\n#g" <<<"${licence:-none}" | grep -vxE "$allowed" || true)
  [ -z "$unknown" ] || { echo "$crate is licensed under ${licence:-no stated terms}, which is not on the list" >&2 && status=1; }
  [ "${1:-}" = --texts ] || continue
  printf '\n======== %s: %s\n\n' "$crate" "$licence"
  find "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"${crate/ v/-}" -maxdepth 2 -type f \
    \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -print0 | sort -z | xargs -0r cat
done <<<"$crates"
exit $status
