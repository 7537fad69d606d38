#!/bin/sh
# Holds this host's lock for as long as orders keep coming, and answers each with a line.
# Arguments: the run's ID, its description, how many seconds of silence free the lock, and any first order.

run=$1 description=$2 lease=$3 first=${4-}

[ "$(id -u)" = 0 ] || { echo unprivileged && exit; }
has flock || fail "flock, from util-linux, is missing"
umask 077
mkdir -p /run/scaleup
cd /run/scaleup || exit
exec 9>>run.lock
# What a changing script must show. A reboot loses the record of those that ran, so it ends the claim.
claim=$run@$(cat /proc/sys/kernel/random/boot_id)

sign() {
  echo "$run $$" >run.lock
  printf '%s\n' "$description" >holder.json
}

# This run's own script, at the end of a dropped connection, may not have noticed.
end_own_leftover() {
  if ! flock -n 9 && read -r holder pid <run.lock && [ "$holder" = "$run" ]; then kill "$pid" || true; fi
}

take() {
  end_own_leftover
  # The wait is for sshd to notice a run that has just been killed.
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
      # With this script still named there, `take` would end it.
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
      # Scripts of an earlier run share this lock while they work, and any that start now are turned away.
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
