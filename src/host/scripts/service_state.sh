#!/bin/sh
# Argument: the unit.

emit properties "$(systemctl show "$1" -p ActiveState -p SubState -p Job -p MainPID -p UnitFileState)"
emit listening "$(ss -ltn | awk 'NR > 1 { print $4 }')"
