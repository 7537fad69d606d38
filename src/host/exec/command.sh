#!/bin/sh
# An operator's own command. Arguments: its seconds, the folder to run in, then its words.

seconds=$1
case $2 in /*) cd "$2" ;; *) cd "./$2" ;; esac || exit
shift 2
unset LC_ALL
set +e

in_time() { timeout -k 5 "$seconds" "$@"; }

# Its output is kept in /run, which a runaway must not fill. Descriptor 4 carries its status past the pipes.
exec 5>&1
# A child that it leaves holding the pipes counts as running on.
status=$({ { { in_time "$@" 4>&- 5>&-; echo $? >&4; } | in_time head -c 33M >&5; } 2>&1 | in_time tail -c 1M >&2; } 4>&1) ||
  exit
exit "$status"
