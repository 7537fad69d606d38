#!/bin/sh
# Arguments: a data folder, and where its data goes. The folder itself stays, as it may be a mount point.

outlive_connection
make_backup_folder "$2"
# The rename is atomic; the move may be a copy to another file system.
aside=$1/member.aside.$$
mv "$1/member" "$aside"
mv -T "$aside" "$2/member"
