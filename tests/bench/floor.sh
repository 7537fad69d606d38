#!/usr/bin/env bash
# Changes a cluster's members with only etcdctl and systemctl, as a lower bound for scaleup's time. etcd must already be
# installed and configured on the new members.
# Arguments: remove=ID for a member to remove, and NAME=ADDRESS for each new member.
# The variables ETCDCTL and SSH hold the commands to use.
set -euo pipefail

insist() {
  for _ in $(seq 20000); do
    ! $ETCDCTL "$@" 2>/dev/null || return 0
  done
  $ETCDCTL "$@"
}

for argument; do
  name=${argument%=*} value=${argument#*=}
  if [ "$name" = remove ]; then
    insist member remove "$value"
    continue
  fi
  added=$(insist member add "$name" --learner --peer-urls "https://$value:2380")
  read -r _ id _ <<<"$added"
  # The start returns once the learner has applied the log entry that publishes its own name, so it has caught up.
  $SSH "$name" systemctl start etcd
  insist member promote "$id"
done
