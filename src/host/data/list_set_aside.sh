#!/bin/sh
# Lists what scaleup has set aside on this host.
# Arguments: the backup folder, and then the folders of each etcd's data and log.
# Emits `path`, `changed` (a Unix time) and `kibibytes` for each item, and `mark` for each mark of unfinished work.

list() {
  for path; do
    if [ -e "$path" ] && [ ! -L "$path" ]; then
      emit path "$path"
      emit changed "$(stat -c %Z "$path")"
      emit kibibytes "$(du -sk "$path" 2>/dev/null | cut -f 1)"
    fi
  done
}

for mark in /var/lib/scaleup/unfinished.json /var/lib/scaleup/rolling.json /var/lib/scaleup/repointing-*.json \
  /var/lib/scaleup/port-*/unfinished.json /var/lib/scaleup/port-*/rolling.json; do
  [ ! -e "$mark" ] || emit mark "$mark"
done
list "$1"/[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]T*Z "$1"/autopilot-*.db
shift
for folder; do list "$folder"/member.aside.?????? "$folder"/aside.?????? "$folder".aside.??????; done
