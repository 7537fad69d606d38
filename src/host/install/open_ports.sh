#!/bin/sh
# Opens etcd's ports in the firewall, and emits `changed` if it added a rule.
# Arguments: `firewalld` or `ufw`, the client port, the peer port, then firewalld's zones or, for ufw, this host's
# address.

firewall=$1 client=$2 peer=$3
shift 3

# This is called for both the runtime and the permanent rules, because a reload would drop other people's runtime rules.
add_to_zone() {
  open=$(firewall-cmd "$@" --list-ports)
  for port in "$client" "$peer"; do
    case " $open " in *" $port/tcp "*) ;; *) set -- "$@" --add-port="$port/tcp" ;; esac
  done
  case $* in *--add-port=*) ;; *) return 0 ;; esac
  firewall-cmd "$@" >&2
  emit changed
}

for place; do
  if [ "$firewall" = firewalld ]; then
    add_to_zone --zone="$place"
    add_to_zone --zone="$place" --permanent
  else
    answer=$(ufw allow proto tcp from any to "$place" port "$client,$peer")
    case $answer in Skipping*) ;; *) emit changed ;; esac
  fi
done
