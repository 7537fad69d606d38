#!/usr/bin/env bash
# Boots three lab hosts, installs Debian's etcd on the first, where it listens on localhost, and grows that to three
# members. It prints each scaleup command with its output.
set -euo pipefail

lab=$(dirname "$(readlink -f "$0")")/lab
work=$(mktemp -d)
export SCALEUP_LAB=$work/lab
trap '"$lab" down; rm -rf "$work"' EXIT
cd "$work"

heading() { printf '\n== %s\n' "$*"; }
show() { printf '\n$ %s\n' "$*"; "$lab" run "$@"; }

heading "Booting h1, h2 and h3 on a private network"
"$lab" up h1 h2 h3

heading "Installing etcd on h1, which starts on localhost, and writing a key"
"$lab" on h1 sh -c 'apt-get update -qq && apt-get install -y -qq "etcd-server=3.5.16*"' >/dev/null 2>&1
"$lab" near h1 etcdctl put greeting "written before growing"

printf '%s\n' '[etcd]' h1 '' '[new_etcd]' h2 h3 >hosts
show cat hosts
show scaleup --inventory hosts --yes
show scaleup --inventory hosts status

heading "A second opinion: etcdctl reads the key from h3"
"$lab" run scaleup --inventory hosts client-cert demo --dest-dir . >/dev/null
show etcdctl --endpoints https://10.77.0.13:2379 --cacert ca.crt --cert demo.crt --key demo.key get greeting
