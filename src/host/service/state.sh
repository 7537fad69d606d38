#!/bin/sh
# Emits the state of a unit or container in the format of `systemctl show` (`properties`), and the host's listening TCP
# sockets (`listening`). Argument: the unit, manifest or container. A manifest has no `properties`.

case $1 in
  /*) ;;
  docker:* | podman:*)
    properties=$(container_state "$1")
    emit properties "$properties"
    ;;
  *) emit properties "$(systemctl show "$1" -p ActiveState -p SubState -p Job -p MainPID -p UnitFileState -p NeedDaemonReload)" ;;
esac
emit listening "$(ss -ltn | awk 'NR > 1 { print $4 }')"
