#!/bin/sh
# Part of the basic facts: this host's copies of the guards' holds.

for file in /var/lib/scaleup/holds/*; do
  [ -f "$file" ] || continue
  name=${file##*/}
  case $name in
    *.json)
      # It may be released between the two.
      if record=$(head -c 65536 "$file" 2>/dev/null); then emit hold "${name%.*} $record"; fi
      [ "$(systemctl is-system-running 2>/dev/null)" != stopping ] || emit stopping
      ;;
    *.ended) if [ -n "$(find "$file" -newermt now 2>/dev/null)" ]; then emit ended "${name%.*}"; else emit overdue "${name%.*}"; fi ;;
    *.released) emit released "${name%.*}" ;;
  esac
done
