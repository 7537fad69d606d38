#!/bin/sh
# Emits what etcd has printed since a given time (`journal`), a unit's `critical` lines, and any SELinux `denials`.
# Arguments: the unit, manifest or container, and the Unix time to read from.

case $1 in
  /*)
    emit journal "$(find /var/log/pods -path '*etcd*' -name '*.log' -newermt "@$2" -exec tail -qn 200 {} + 2>/dev/null |
      sed -E 's/^[^ ]+ std(out|err) [FP] //')"
    ;;
  docker:* | podman:*) emit journal "$(container_log "$1" --tail 400 --since "$2")" ;;
  *)
    emit journal "$(journalctl --quiet --no-pager --output cat --lines 400 --unit "$1" --since "@$2")"
    # Before 3.5, a line's level is only in its journal priority, not in its text, so critical lines are read
    # separately.
    emit critical "$(journalctl --quiet --no-pager --output cat --lines 5 --priority crit --unit "$1" --since "@$2")"
    ;;
esac
emit denials "$(recent_denials "$2")"
