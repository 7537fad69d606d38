#!/bin/sh
# Undoes put.sh, and emits nothing. Arguments: the backup folder, then the paths to restore.

backups=$1
shift
for name; do restore_file "$backups" "$name"; done
