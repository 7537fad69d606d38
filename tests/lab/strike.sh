#!/usr/bin/env bash
# Runs a command that prints one event on each line, and injects a fault at a chosen moment. Call it inside the lab.
# It passes on the command's output and exit status, and creates the file `struck` if the fault was injected.
# Arguments: the moment, the fault, then the command.
#   The moment is event=N (the Nth event), text=TEXT (the first event that contains TEXT) or seconds=S.
#   The fault is a bash script, in which $pid is the command's PID.
set -euo pipefail

kind=${1%%=*} moment=${1#*=} fault=$2
shift 2

strike() { touch struck && pid=$pid bash -ec "$fault" >&2 </dev/null; }

rm -f events.pipe struck
mkfifo events.pipe
"$@" >events.pipe &
pid=$!
[ "$kind" != seconds ] || { sleep "$moment" && { ! kill -0 "$pid" 2>/dev/null || strike; }; } &
timer=$!

count=0
while read -r event; do
  printf '%s\n' "$event"
  count=$((count + 1))
  if [ ! -e struck ] && [[ $kind == event && $count == "$moment" || $kind == text && $event == *"$moment"* ]]; then
    strike
  fi
done <events.pipe

status=0
wait "$pid" || status=$?
wait "$timer"
exit "$status"
