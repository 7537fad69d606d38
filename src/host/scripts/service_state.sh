#!/bin/sh
# Argument: the unit or manifest.

case $1 in
  /*) ;;
  *) emit properties "$(systemctl show "$1" -p ActiveState -p SubState -p Job -p MainPID -p UnitFileState -p NeedDaemonReload)" ;;
esac
emit listening "$(ss -ltn | awk 'NR > 1 { print $4 }')"
