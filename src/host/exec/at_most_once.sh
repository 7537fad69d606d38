#!/bin/sh
# Runs a changing script, which is the function `work`, at most once and to its end, whatever becomes of the connection.
# Sent again, it waits for the first and gives the same answer.
# Arguments: the run's claim on this host, the call's number, the length of its input in base64, `true` if
# it must wait for the run's earlier scripts, then the script's own.

claim=$1 record=/run/scaleup/calls/$2 length=$3 takes_turns=$4
shift 4

# Nothing starts on half of its input.
input=''
if [ "$length" != stream ] && [ "$length" != 0 ]; then
  input=$(timeout 120 head -c "$length") || true
  [ "${#input}" = "$length" ] || fail "its input was cut short"
fi

feed_work() {
  set -e
  umask 022
  case $length in
    stream | 0) work "$@" ;;
    *) printf %s "$input" | base64 -d | work "$@" ;;
  esac
}

# A host that only runs a delegated command is not locked, and keeps no record.
[ -n "$claim" ] || { feed_work "$@"; exit; }

trap '' HUP
umask 077
join_work "$claim"
exec 8>>"$record.lock"
flock 8
if [ ! -e "$record.out" ]; then
  # One that scaleup has given up on may still be at work, and must not finish after its own undoing.
  exec 7>>/run/scaleup/turn.lock
  [ "$takes_turns" = false ] || flock 7
  set +e
  # A daemon that it starts must not inherit the locks.
  (feed_work "$@") >"$record.out" 2>"$record.err" 7>&- 8>&- 9>&-
  status=$?
  set -e
  echo "$status" >"$record.lock"
fi
exec 7>&- 8>&- 9>&-
read -r status <"$record.lock" || fail "it was killed before it had finished"
cat "$record.out"
cat "$record.err" >&2
exit "$status"
