#!/bin/sh
# Emits the last lines that etcd has printed, with timestamps, as `journal`. Argument: the unit, manifest or container.

case $1 in
  /*) emit journal "$(find /var/log/pods -path '*etcd*' -name '*.log' -exec tail -qn 2500 {} + 2>/dev/null | tr -d '\000')" ;;
  docker:* | podman:*) emit journal "$(container_log "$1" --tail 5000 --timestamps)" ;;
  *) emit journal "$(journalctl --quiet --no-pager --output short-iso --lines 5000 --unit "$1")" ;;
esac
