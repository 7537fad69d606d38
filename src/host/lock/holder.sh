#!/bin/sh
# Says whether a run holds this host's lock, or has left work going here.

for lock in /run/scaleup/run.lock /run/scaleup/work.lock; do
  [ ! -e "$lock" ] || flock -w 0.2 "$lock" true || emit holder "$(cat /run/scaleup/holder.json)"
done
