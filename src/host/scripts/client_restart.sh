#!/bin/sh
# Arguments: `units` and their names, `processes` and the IDs of a pod's API servers, or `master`.

how=$1
shift
case $how in
  units)
    systemctl daemon-reload
    for unit; do
      systemctl reset-failed "$unit" 2>/dev/null || true
      systemctl restart "$unit"
    done
    ;;
  processes)
    # The kubelet starts the container again.
    for process; do ! grep -qsx kube-apiserver "/proc/$process/comm" || kill -TERM "$process" || true; done
    ;;
  master)
    /usr/local/bin/master-restart api >&2
    /usr/local/bin/master-restart controllers >&2
    ;;
esac
