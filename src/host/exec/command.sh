#!/bin/sh
# Runs the command of a playbook's `command` task, and passes on its stdout, stderr and exit status.
# Arguments: the timeout in seconds, the working folder, then the command and its arguments.

seconds=$1
case $2 in /*) cd "$2" ;; *) cd "./$2" ;; esac || exit
shift 2
unset LC_ALL
set +e

in_time() { timeout -k 5 "$seconds" "$@"; }

# The output is stored in /run, so it is capped. Descriptor 4 carries the command's exit status out of the pipeline.
exec 5>&1
# If the command leaves a child that holds the pipes open, it counts as still running.
status=$({ { { in_time "$@" 4>&- 5>&-; echo $? >&4; } | in_time head -c 33M >&5; } 2>&1 | in_time tail -c 1M >&2; } 4>&1) ||
  exit
exit "$status"
