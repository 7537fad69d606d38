#!/usr/bin/env bash
# Delays the packets between the operator and the lab's hosts, and prints the average round trip in milliseconds.
# Argument: the delay each way, in milliseconds. Run it inside a lab. It uses VDE, because not every kernel has netem.
set -euo pipefail

for tap in near far; do
  ip tuntap add "$tap" mode tap
  ip link set "$tap" up
done
ip link set far master lab0
ip address delete 10.77.0.1/24 dev lab0
ip address add 10.77.0.1/24 dev near
for host in /run/netns/*; do ip -n "${host##*/}" neighbour flush all; done
vde_switch --daemon --hub --tap near --sock /run/vde </dev/null >/run/vde.log 2>&1
setsid -f sh -c "sleep infinity | wirefilter -v /run/vde:tap://far -d $1" </dev/null >>/run/vde.log 2>&1

for host in /run/netns/*; do ping -q -c 1 -w 10 "${host##*/}" >/dev/null; done
ping -q -c 10 -i 0.1 h1 | awk -F / '/^rtt/ { print $5 }'
