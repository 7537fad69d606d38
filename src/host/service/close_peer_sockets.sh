#!/bin/sh
# Closes the connections that a member has made to this host's peer port. It emits nothing.
# Arguments: that port, and the member's address.

for ip in $(timeout 5 getent ahosts "$2" | cut -d ' ' -f 1 | sort -u); do
  ss --kill --tcp state established dst "[$ip]" sport = ":$1" >/dev/null
done
