#!/bin/sh
# Restarts a member as a cluster of one. Arguments: the unit, its env file, a backup folder, its data.

unit=$1 config=$(readlink -f "$2") backup=$3
shift 3
flag=ETCD_FORCE_NEW_CLUSTER=true

# sshd may have mounts of its own.
as_systemd_sees() { nsenter --target 1 --mount "$@"; }

started_with_flag() {
  # shellcheck disable=SC2013 # These paths have no spaces.
  for comm in $(grep -lsx etcd /proc/[0-9]*/comm); do
    ! grep -qszx "$flag" "${comm%/comm}/environ" || return 0
  done
  return 1
}

[ -d "$1" ] || fail "there is no data in $1"
forced=/run/scaleup/forced.conf
cp -a "$config" "$forced"
printf '\n%s\n' "$flag" >>"$forced"
# Left in place, the flag would eject every later member at the next restart. A mount doesn't outlast a power cut.
trap '[ -z "${is_mounted-}" ] || as_systemd_sees umount -l "$config"; rm -f "$forced"; systemctl start --no-block "$unit"' EXIT
stop_unit "$unit"
for store; do copy_into "$store" "$backup" || emit uncopied; done
as_systemd_sees mount --bind "$forced" "$config"
is_mounted=true
systemctl reset-failed "$unit" 2>/dev/null || true
systemctl start --no-block "$unit"
tries=0
until started_with_flag; do
  tries=$((tries + 1))
  [ "$tries" -lt 600 ] || fail "etcd did not start"
  sleep 0.1
done
