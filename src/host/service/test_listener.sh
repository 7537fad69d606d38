#!/bin/sh
# Listens on ports until stdin closes, for at most 45 s, so that the network can be tested before etcd listens there.
# Arguments: the run's claim (see lock.sh), then each ADDRESS:PORT. Emits `listening` once all the ports are open.

for listener in systemd-socket-activate /usr/lib/systemd/systemd-activate ''; do
  ! has "$listener" || break
done
[ -n "$listener" ] || exit 0

join_work "$1"
shift
pids=''
# shellcheck disable=SC2064,SC2086
trap 'kill $pids 2>/dev/null || true; wait' EXIT
for place; do
  timeout 45 "$listener" --accept --listen "$place" /bin/true </dev/null >/dev/null 2>&1 &
  pids="$pids $!"
  tries=0
  until ss -ltn | tr -d '[]' | grep -qF " $(echo "$place" | tr -d '[]') "; do
    tries=$((tries + 1))
    [ "$tries" -lt 200 ] || exit 0
    sleep 0.01
  done
done
emit listening yes
timeout 45 cat >/dev/null
