#!/bin/sh
# Deletes the scratch folder of a trial start or of an unpacked snapshot. Argument: that folder.
# No backup is needed, because the data in it has never accepted a write.

case $1 in
  /*/scaleup-trial | /*/scaleup-restore) rm -rf "$1" ;;
  *) fail "$1 is not a scratch folder" ;;
esac
