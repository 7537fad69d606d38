#!/bin/sh
# Emits the host's name servers (`servers`), and the addresses of some host names (`name:HOST`). Arguments: the names.

emit servers "$(awk '$1 == "nameserver" { print $2 }' /etc/resolv.conf 2>/dev/null)"
for name; do
  emit "name:$name" "$(timeout 5 getent ahosts "$name" | cut -d ' ' -f 1 | sort -u)"
done
