#!/bin/sh
# Addresses of this host, the most telling first: the one that SSH came in at, the default route's, and the others.
printf '\0scaleup\0'
echo "${SSH_CONNECTION-}" | cut -d ' ' -f 3
device=$({ ip -4 route show default; ip -6 route show default; } | sed -n '1s/.* dev \([^ ]*\).*/\1/p')
{ [ -z "$device" ] || ip -o address show dev "$device" scope global; ip -o address show scope global; } |
  awk '{ sub("/.*", "", $4); print $4 }'
