#!/bin/sh
# Undoes put_files. Arguments: the backup folder, then paths.

backups=$1
shift
for name; do restore_file "$backups" "$name"; done
