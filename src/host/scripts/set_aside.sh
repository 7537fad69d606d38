#!/bin/sh
# Arguments: a data folder, and where its data goes. The folder itself stays, as it may be a mount point.

[ -d "$1/member" ] || { emit absent && exit; }
aside=$(mktemp -u "$1/member.aside.XXXXXX")
mv -T "$1/member" "$aside"
if ! make_backup_folder "$2"; then
  emit kept "$aside"
elif [ "$(stat -c %d "$aside")" = "$(stat -c %d "$2")" ]; then
  mv -T "$aside" "$2/member"
elif copy_into "$aside" "$2"; then
  mv -T "$2/${aside##*/}" "$2/member"
  rm -rf "$aside"
else
  emit kept "$aside"
fi
