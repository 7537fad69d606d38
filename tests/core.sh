#!/usr/bin/env bash
# Runs the lab tests that tests/hosts/core.txt names. Arguments: the command that runs lab tests.
set -euo pipefail

mapfile -t names < <(grep -v -e '^#' -e '^$' "$(dirname "$0")/hosts/core.txt")
# The harness passes over a name that it doesn't know.
unknown=$(comm -23 <(printf '%s: test\n' "${names[@]}" | sort) <("$@" --list | sort))
[ -z "$unknown" ] || { printf 'core.txt names what is no test:\n%s\n' "$unknown" >&2 && exit 1; }
exec "$@" --exact "${names[@]}"
