#!/bin/sh
# Arguments: the firewall, the two ports, then firewalld's zones or, for ufw, this host's address.

firewall=$1 client=$2 peer=$3
shift 3

# The running rules and the stored ones are each changed, since a reload would drop what others have added at run time.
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
