#!/usr/bin/env bash
# Fails unless every crate in the binary may be shipped under a permissive licence. With --texts, prints the licences.
set -euo pipefail
cd "$(dirname "$0")/../.."

allowed='0BSD|Apache-2\.0( WITH LLVM-exception)?|BSD-[23]-Clause|BSL-1\.0|CC0-1\.0|ISC|MIT(-0)?|Unicode-3\.0|Unlicense|Zlib'
crates=$(cargo tree --locked --edges normal,no-proc-macro --prefix none --no-dedupe --format '{p}|{l}' | tail -n +2 | sort -u)

texts_in() {
  find "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/ -maxdepth 3 -type f -path "*/$1/*" \
    \( -iname 'licen[cs]e*' -o -iname 'copying*' -o -iname 'notice*' \) -print0 | sort -z | xargs -0r cat
}

# Prints a crate's licence text. Some crates are published without one. Where Apache-2.0 is a choice, our own copy is the
# same text. cookie-factory has the MIT licence of nom, by the same author. tonic-prost uses the text of tonic, which it is part of.
texts_of() {
  local texts
  texts=$(texts_in "${1/ v/-}")
  [ -n "$texts" ] || case "$1|$2" in
    *'|Apache-2.0' | *' OR Apache-2.0' | *'|Apache-2.0 OR MIT' | *'|Apache-2.0/MIT') texts=$(cat LICENSE) ;;
    'cookie-factory '*) texts=$(texts_in "$(grep -om 1 '^nom v[^|]*' <<<"$crates" | sed 's/ v/-/')") ;;
    'tonic-prost '*) texts=$(texts_in "$(grep -o '^tonic v[^|]*' <<<"$crates" | sed 's/ v/-/')") ;;
  esac
  [ -n "$texts" ] || { echo "$1 comes with no licence text" >&2 && return 1; }
  printf '\n======== %s: %s\n\n%s\n' "$1" "$2" "$texts"
}

status=0
while IFS='|' read -r crate licence; do
  # Every licence must be on the list, even where the crate offers a choice, so that somebody reviews each new one.
  # self_cell is used under Apache-2.0.
  [[ $crate != 'self_cell '* ]] || licence=${licence/ OR GPL-2.0-only/}
  unknown=$(sed -E "s/[()]//g; s# *(/| OR | AND ) *#\n#g" <<<"${licence:-none}" | grep -vxE "$allowed" || true)
  [ -z "$unknown" ] || { echo "$crate is licensed under ${licence:-no stated terms}, which is not on the list" >&2 && status=1; }
  [ "${1:-}" != --texts ] || texts_of "$crate" "$licence" || status=1
done <<<"$crates"
exit $status
