#!/bin/sh
# Holds this host's lock for one run. It reads orders from stdin, one on each line, and answers with a line on stdout.
# It exits, which frees the lock, on `release` or when the orders stop. protocol.rs explains the orders.
# Arguments: the run's ID, its description, the seconds to wait for each order, and optionally the first order.

run=$1 description=$2 lease=$3 first=${4-}

[ "$(id -u)" = 0 ] || { echo unprivileged && exit; }
has flock || fail "flock, from util-linux, is missing"
umask 077
mkdir -p /run/scaleup
cd /run/scaleup || exit
exec 9>>run.lock
# Each script that changes the host must present this claim (see join_work in prelude.sh). The claim includes the boot
# ID, because a reboot loses the record of which scripts have already run.
claim=$run@$(cat /proc/sys/kernel/random/boot_id)

sign() {
  echo "$run $$" >run.lock
  printf '%s\n' "$description" >holder.json
}

# After a dropped connection, this run's previous lock.sh may still hold the lock. This kills it.
end_own_leftover() {
  if ! flock -n 9 && read -r holder pid <run.lock && [ "$holder" = "$run" ]; then kill "$pid" || true; fi
}

take() {
  end_own_leftover
  # If the holder has just been killed, sshd needs a moment to notice, so wait 2 s.
  flock -w 2 9 || { echo "busy $(cat holder.json)" && exit; }
  sign
}

stake_claim() {
  mkdir -p calls
  echo "$claim" >claim.new
  mv -f claim.new claim
}

require_no_successor() {
  [ ! -e claim ] || [ "$(cat claim)" = "$claim" ] || { echo "superseded $(cat holder.json)" && exit; }
}

echo "machine $(machine)"
while order=${first:-$(exec timeout "$lease" head -n 1 9>&-)}; do
  first=''
  case $order in
    try)
      flock -n 9 || { echo missed && continue; }
      sign
      echo taken
      ;;
    yield)
      end_own_leftover
      # Clear this script's PID from run.lock, or a later `take` could kill this script as a leftover.
      [ "$(cat run.lock)" != "$run $$" ] || : >run.lock
      flock -u 9
      echo yielded
      ;;
    take)
      take
      echo taken
      ;;
    claim)
      stake_claim
      # An earlier run's scripts hold work.lock until they end. No more of them can start, now that the claim is new.
      if flock -w 1 work.lock find calls -type f -delete; then echo "held $claim"; else echo working; fi
      ;;
    retake)
      require_no_successor
      take
      require_no_successor
      stake_claim
      echo "held $claim"
      ;;
    renew) echo "held $claim" ;;
    release) rm -rf calls && exit ;;
    *) exit ;;
  esac
done
