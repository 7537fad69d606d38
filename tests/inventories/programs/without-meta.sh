#!/bin/sh
# A dynamic inventory whose --list output has no _meta, so it must be called with --host for each host.
case "$*" in
  --list) echo '{"web": ["w1", "w2"]}' ;;
  "--host w1") echo '{"asked": true}' ;;
  *) echo '{}' ;;
esac
