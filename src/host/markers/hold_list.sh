#!/bin/sh
# Emits this host's copies of the holds that `guard` has taken, and the stage of each. It runs in front of facts.sh.

for file in /var/lib/scaleup/holds/*; do
  [ -f "$file" ] || continue
  name=${file##*/}
  case $name in
    *.json)
      # The hold may have been released since the folder was listed, so a failed read is no error.
      if record=$(head -c 65536 "$file" 2>/dev/null); then emit hold "${name%.*} $record"; fi
      [ "$(systemctl is-system-running 2>/dev/null)" != stopping ] || emit stopping
      ;;
    *.ended) if [ -n "$(find "$file" -newermt now 2>/dev/null)" ]; then emit ended "${name%.*}"; else emit overdue "${name%.*}"; fi ;;
    *.released) emit released "${name%.*}" ;;
  esac
done
