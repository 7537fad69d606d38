#!/bin/sh
# Emits `holder`, the description of a run, if that run holds this host's lock or still has a script running here.

for lock in /run/scaleup/run.lock /run/scaleup/work.lock; do
  [ ! -e "$lock" ] || flock -w 0.2 "$lock" true || emit holder "$(cat /run/scaleup/holder.json)"
done
