#!/bin/sh
# Argument: the folder of a trial start or of an unpacked snapshot. Neither has ever accepted a write.

case $1 in
  /*/scaleup-trial | /*/scaleup-restore) rm -rf "$1" ;;
  *) fail "$1 is not a scratch folder" ;;
esac
