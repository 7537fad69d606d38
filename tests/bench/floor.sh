#!/usr/bin/env bash
# The bare procedure, on staged hosts. Arguments: remove=ID, and NAME=ADDRESS for each newcomer.
# ETCDCTL and SSH are the commands to use.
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
  # This returns once the learner has applied its own announcement, and so has caught up.
  $SSH "$name" systemctl start etcd
  insist member promote "$id"
done
