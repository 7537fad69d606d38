#!/usr/bin/env bash
# Runs the lab tests that tests/hosts/core.txt names, and a sample of the others.
# Arguments: the command that runs lab tests.
# The seed that picks the sample and the faults comes from the commit, so over time CI runs them all. The script prints
# the seed, and SEED=N repeats the choice of another commit.
set -euo pipefail

slice_size=6
here=$(dirname "$0")
# The tree's hash, unlike the commit's, stays the same through a rebase that changes no file.
tree=$(git -C "$here" rev-parse 'HEAD^{tree}' 2>/dev/null || echo 00000001)
export SEED=${SEED:-$((16#${tree:0:8}))}

listed() { "$@" --list | sed -n 's/: test$//p' | sort; }
core=$(grep -v -e '^#' -e '^$' "$here/hosts/core.txt" | sort)
ordinary=$(comm -23 <(listed "$@") <(listed "$@" --ignored))

# The test harness silently skips a name that it doesn't know, so check the names here.
unknown=$(comm -23 <(echo "$core") <(echo "$ordinary"))
[ -z "$unknown" ] || { printf 'core.txt names what is no test:\n%s\n' "$unknown" >&2 && exit 1; }

slice=$(comm -13 <(echo "$core") <(echo "$ordinary") | while read -r name; do
  echo "$(sha256sum <<<"$SEED $name" | cut -c 1-16) $name"
done | sort | sed -n "1,${slice_size}s/.* //p")
printf 'SEED=%s chooses the faults, and adds these tests:\n%s\n' "$SEED" "$slice"

mapfile -t names <<<"$core"$'\n'"$slice"
exec "$@" --exact "${names[@]}"
