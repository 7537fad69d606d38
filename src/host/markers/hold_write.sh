#!/bin/sh
# Moves this host's copy of a hold to its next stage. It emits nothing. Every action is safe to repeat, and only `put`
# needs free disk space.
# Arguments: the hold's ID, then `put RECORD`, `end SECONDS-UNTIL-OVERDUE`, `release` or `forget`.

folder=/var/lib/scaleup/holds
stem=$folder/$1

mkdir -p "$folder"
case $2 in
  put)
    trap 'rm -f "$stem.new"' EXIT
    printf '%s\n' "$3" >"$stem.new"
    persist "$stem.new"
    mv -f "$stem.new" "$stem.json"
    persist "${folder%/*}"
    ;;
  end) [ ! -e "$stem.json" ] || touch -d "@$(($(date +%s) + $3))" "$stem.ended" ;;
  release)
    mv -f "$stem.json" "$stem.released" 2>/dev/null || touch "$stem.released"
    rm -f "$stem.ended"
    ;;
  forget) rm -f "$stem.ended" "$stem.released" ;;
esac
persist "$folder"
