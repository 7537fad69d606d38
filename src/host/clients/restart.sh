#!/bin/sh
# Restarts or reloads a managed client. It emits nothing. The arguments are one of:
#   units UNIT...         Restarts systemd units.
#   processes PID...      Ends a static pod's kube-apiserver processes.
#   patroni UNIT SIGNAL   Restarts Patroni, and stops it with that signal.
#   reload UNIT SIGNAL    Sends the signal to Patroni.
#   master                Restarts OpenShift's API server and controllers.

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
  patroni)
    # A temporary drop-in makes systemd signal only Patroni, so PostgreSQL keeps its processes and runtime directories.
    drop_in=/run/systemd/system/$1.d/zz-scaleup-restart.conf
    mkdir -p "${drop_in%/*}"
    printf '[Service]\nKillMode=process\nKillSignal=%s\nRuntimeDirectoryPreserve=yes\n' "$2" >"$drop_in"
    systemctl daemon-reload
    systemctl reset-failed "$1" 2>/dev/null || true
    status=0
    systemctl restart "$1" || status=$?
    rm "$drop_in"
    rmdir "${drop_in%/*}" 2>/dev/null || true
    systemctl daemon-reload
    [ "$status" = 0 ] || fail "$1 did not start"
    ;;
  reload)
    main=$(systemctl show "$1" -p MainPID | cut -d = -f 2)
    [ "$main" -gt 0 ] || fail "$1 is not running"
    kill "-$2" "$main"
    ;;
  master)
    /usr/local/bin/master-restart api >&2
    /usr/local/bin/master-restart controllers >&2
    ;;
esac
