#!/bin/sh
# An operator's own command. Arguments: its seconds, the folder to run in, then its words.

seconds=$1
case $2 in /*) cd "$2" ;; *) cd "./$2" ;; esac || exit
shift 2
unset LC_ALL
exec timeout -k 5 "$seconds" "$@"
