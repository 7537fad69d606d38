#!/bin/sh
# Emits firewalld's default zone, the interfaces and sources of each active zone, and the interface that leads to each
# peer. Arguments: this host's address, then the peers' addresses or names.

set -f
default=$(firewall-cmd --get-default-zone)
active=$(firewall-cmd --get-active-zones)
emit default "$default"
printf '%s\n' "$active" | while read -r first rest; do
  case $first in
    interfaces:) for name in $rest; do emit by_interface "$name $zone"; done ;;
    sources:)
      for source in $rest; do
        case $source in ipset:*) source=$(firewall-cmd --ipset="${source#ipset:}" --get-entries </dev/null) || continue ;; esac
        for network in $source; do emit by_source "$network $zone"; done
      done
      ;;
    *) zone=$first ;;
  esac
done

emit own_interface "$(ip -o address show to "$1" | awk '{ print $2; exit }')"
shift
for peer; do
  ip=$(timeout 5 getent ahosts "$peer" | sed -n '1s/ .*//p')
  route=$(ip route get "${ip:-$peer}" 2>/dev/null) || continue
  emit peer "${ip:-$peer}"
  emit interface "$(echo "$route" | sed -n 's/.* dev \([^ ]*\).*/\1/p')"
done
