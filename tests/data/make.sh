#!/usr/bin/env bash
# Regenerates tests/data/VERSION, for the tests of the code that reads etcd's files. Each etcd version writes a small
# database and write-ahead log. status.json and hash.json hold what etcdctl reported for the same data.
# The script takes no arguments. It runs in its own network namespace, so it needs root.
set -euo pipefail
[ -n "${IS_ISOLATED-}" ] || IS_ISOLATED=1 exec unshare --net "$0"
cd "$(dirname "$0")"
ip link set lo up

for version in 3.3.15 3.4.23 3.5.16 3.5.36 3.6.17 3.7.4; do
  programs=${SCALEUP_LAB_CACHE:-/var/cache/scaleup-lab}/share/bin/$version work=$(mktemp -d)
  ctl() { "$programs/etcdctl" "$@"; }
  if [ "$version" = 3.3.15 ]; then export ETCDCTL_API=3; else unset ETCDCTL_API; fi
  "$programs/etcd" --data-dir "$work" >/dev/null 2>&1 &
  for _ in $(seq 50); do ! ctl get ready >/dev/null 2>&1 || break; done
  {
    for n in $(seq 60); do ctl put "key-$n" "value-$n-$(printf '%060d' 0)"; done
    for n in $(seq 10); do ctl put "key-$n" "second-$n" && ctl del "key-5$((n - 1))"; done
    ctl compact --physical 70
    ctl put key-2 third && ctl del key-20 && ctl put large "$(printf '%09000d' 0)"
    ctl put leased value --lease "$(ctl lease grant 1000 | cut -d ' ' -f 2)"
    printf 'mod("key-2") > "0"\n\nput one 1\nput two 2\n\n\n' | ctl txn
    ctl put last precious
  } >/dev/null
  sleep 1
  mkdir -p "$version"
  ctl get '' --prefix --limit 1 -w json >"$version/status.json"
  ctl endpoint hashkv -w json >"$version/hash.json"
  kill $!
  wait $! || true
  gzip -9n <"$work/member/snap/db" >"$version/db.gz"
  head -c 65536 "$work"/member/wal/0*.wal | gzip -9n >"$version/wal.gz"
  rm -r "$work"
done
