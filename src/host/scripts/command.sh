#!/bin/sh
# An operator's own command. Arguments: the folder to run in, then its words.

cd "$1" || exit
shift
unset LC_ALL
exec "$@"
