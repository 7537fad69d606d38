#!/bin/sh
# Cargo's test runner: the lab's namespaces need root.
[ "$(id -u)" != 0 ] || exec "$@"
exec sudo --preserve-env=CI,SCALEUP_LAB_CACHE,SEED,TRIAL,RUNS,VERBOSE env PATH="$PATH" "$@"
