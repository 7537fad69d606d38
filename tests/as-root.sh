#!/bin/sh
# Runs its arguments as root. Cargo uses it as the test runner, because the lab's namespaces need root.
[ "$(id -u)" != 0 ] || exec "$@"
exec sudo --preserve-env=CI,SCALEUP_LAB_CACHE,SCALEUP_REWRITE_DOCS,SEED,TRIAL,RUNS,VERBOSE env PATH="$PATH" "$@"
