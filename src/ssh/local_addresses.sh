#!/bin/sh
# Prints this host's addresses, one on each line, best first: the address that SSH connected to, those of the default
# route's interface, and then all the others.
printf '\0scaleup\0'
echo "${SSH_CONNECTION-}" | cut -d ' ' -f 3
device=$({ ip -4 route show default; ip -6 route show default; } | sed -n '1s/.* dev \([^ ]*\).*/\1/p')
{ [ -z "$device" ] || ip -o address show dev "$device" scope global; ip -o address show scope global; } |
  awk '{ sub("/.*", "", $4); print $4 }'
