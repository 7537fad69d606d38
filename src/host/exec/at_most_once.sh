#!/bin/sh
# Wraps each script that changes a host. That script is the function `work`. It runs at most once, and runs to its end
# even if the connection drops. If the same call is sent again, it waits for the first and repeats its output and
# status.
# Arguments: the run's claim on this host (see lock.sh), the call's number, the length of its base64 input (or `stream`
# for raw input), `true` if it must wait for the run's earlier scripts, then the arguments of `work`.

claim=$1 record=/run/scaleup/calls/$2 length=$3 takes_turns=$4
shift 4

# The whole input is read first, so that `work` never starts with only a part of it.
input=''
if [ "$length" != stream ] && [ "$length" != 0 ]; then
  input=$(timeout 120 head -c "$length") || true
  [ "${#input}" = "$length" ] || fail "the command's input was cut short"
fi

feed_work() {
  set -e
  umask 022
  case $length in
    stream | 0) work "$@" ;;
    *) printf %s "$input" | base64 -d | work "$@" ;;
  esac
}

# A host that only runs a delegated command is not locked. It has no claim, and the call is not recorded.
[ -n "$claim" ] || { feed_work "$@"; exit; }

trap '' HUP
umask 077
join_work "$claim"
exec 8>>"$record.lock"
flock 8
if [ ! -e "$record.out" ]; then
  # A script that scaleup has given up on may still be running. Wait for it, or it could finish after its own rollback.
  exec 7>>/run/scaleup/turn.lock
  [ "$takes_turns" = false ] || flock 7
  set +e
  # The locks are closed for `work`, so that a daemon that it starts doesn't inherit them.
  (feed_work "$@") >"$record.out" 2>"$record.err" 7>&- 8>&- 9>&-
  status=$?
  set -e
  echo "$status" >"$record.lock"
fi
exec 7>&- 8>&- 9>&-
read -r status <"$record.lock" || fail "the command was killed before it had finished"
cat "$record.out"
cat "$record.err" >&2
exit "$status"
