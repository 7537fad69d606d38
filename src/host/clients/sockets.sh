#!/bin/sh
# Lists the established TCP connections to or from some ports. Arguments: the ports.
# Emits the output of ss as `sockets`, and the name of each program in it as `program:PID`.

has ss || fail "ss is missing; install iproute2"
filter=''
for port; do filter="${filter:+$filter or }sport = :$port or dport = :$port"; done
sockets=$(ss -tnp state established "( $filter )")
emit sockets "$sockets"

# Succeeds if sshd is a near ancestor of a process. That identifies scaleup's own relay (relay.sh), which it uses when
# sshd forbids port forwarding.
is_started_by_sshd() {
  for _ in 1 2 3 4; do
    set -- "$(sed -n 's/^PPid:[[:space:]]*//p' "/proc/$1/status" 2>/dev/null)"
    ! grep -qs ^sshd "/proc/$1/comm" || return 0
  done
  return 1
}

for pid in $(printf '%s\n' "$sockets" | grep -o 'pid=[0-9]*' | cut -d = -f 2 | sort -u); do
  name=$(cat "/proc/$pid/comm" 2>/dev/null) || continue
  case $name in
    python*) ! tr '\000' '\n' 2>/dev/null <"/proc/$pid/cmdline" | grep -qE '(^|/)patroni(\.py)?$' || name=patroni ;;
  esac
  case $name in python3 | perl | bash | cat | socat) ! is_started_by_sshd "$pid" || name=scaleup ;; esac
  emit "program:$pid" "$name"
done
