#!/bin/sh
# Argument: the folder of a trial start, which never had quorum and so never held a key.

case $1 in
  /*/scaleup-trial) rm -rf "$1" ;;
  *) fail "$1 is not a trial's folder" ;;
esac
