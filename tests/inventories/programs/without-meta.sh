#!/bin/sh
case "$*" in
  --list) echo '{"web": ["w1", "w2"]}' ;;
  "--host w1") echo '{"asked": true}' ;;
  *) echo '{}' ;;
esac
