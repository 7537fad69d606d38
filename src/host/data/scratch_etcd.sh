#!/bin/sh
# Restores a snapshot in a private folder, starts a scratch etcd on it, reads it, and removes both.
# The scratch etcd listens only on Unix sockets in that folder, so no other user or member can reach it.
# Arguments: `probe` or `read`, etcd's series, the snapshot's size in KiB, and its revision. `read` takes it on stdin.
# `probe` emits `suitable` if this machine has the programs and the room. `read` emits `keys`, and `hash` if etcd gives one.

mode=$1 series=$2 kibibytes=$3 revision=$4
parent=${TMPDIR:-/var/tmp}
PATH=$PATH:/usr/local/bin

plainly() { env -i PATH="$PATH" ETCDCTL_API=3 ETCD_UNSUPPORTED_ARCH=arm64 "$@"; }
can_restore() { tool=$1 && has "$1" && plainly "$1" snapshot restore --help 2>&1 | grep -q -- --data-dir; }
ask() { plainly etcdctl --endpoints unix://localhost:1 --command-timeout 120s "$@"; }

if [ "$mode" = probe ]; then
  free=$(df -Pk "$parent" | awk 'NR == 2 { print $4 }')
  # The snapshot and its restored copy need twice its size. The rest is left for a member that shares the disk.
  if is_program "$(command -v etcd)" && has etcdctl && plainly etcd --version | grep -qF "Version: $series." &&
    { can_restore etcdutl || can_restore etcdctl; } && [ "$free" -gt $((4 * kibibytes + 524288)) ]; then
    emit suitable
  fi
  exit
fi

folder=$(mktemp -d "$parent/scaleup-verify.XXXXXX")
pid=''
trap '[ -z "$pid" ] || { kill "$pid"; wait "$pid"; } 2>/dev/null || true; rm -rf "$folder"' EXIT
trap 'exit 1' HUP INT PIPE TERM
cd "$folder" || exit
cat >snapshot.db
can_restore etcdutl || can_restore etcdctl
peer=unix://localhost:2
plainly "$tool" snapshot restore snapshot.db --data-dir data --name verify --initial-cluster "verify=$peer" \
  --initial-advertise-peer-urls "$peer" --initial-cluster-token "${folder##*/}" >&2
rm snapshot.db
# Under this name, a run of scaleup doesn't take it for the host's own etcd.
ln -s "$(command -v etcd)" scratch-server
env -i ETCD_UNSUPPORTED_ARCH=arm64 "$(command -v timeout)" -k 5 900 ./scratch-server --name verify --data-dir data \
  --listen-peer-urls "$peer" --listen-client-urls unix://localhost:1 --advertise-client-urls unix://localhost:1 \
  --quota-backend-bytes $((2048 * kibibytes + 2147483648)) </dev/null >log 2>&1 &
pid=$!

for _ in $(seq 3000); do
  [ ! -S localhost:1 ] || break
  kill -0 "$pid" 2>/dev/null || fail "the scratch etcd exited: $(tail -n 3 log)"
  sleep 0.1
done
fields=$(ask get '' --from-key --rev "$revision" --limit 1 --keys-only --write-out fields) || fail "$(tail -n 3 log)"
emit keys "$(printf '%s\n' "$fields" | sed -n 's/^"Count" : //p')"
emit hash "$(ask endpoint hashkv --rev "$revision" --write-out json 2>/dev/null | sed -n 's/.*"hash":\([0-9]*\).*/\1/p')"
