#!/bin/sh
# Measures how far a member has caught up. Argument: its data folder.
# Emits the size of its data (`kibibytes`), and the mtime, size and name of any database being received (`incoming`).

emit kibibytes "$(du -sk "$1/member" 2>/dev/null | cut -f 1)"
emit incoming "$(find "$1/member/snap" -name 'tmp*' -printf '%T@ %s %f\n' 2>/dev/null | sort -n | tail -n 1)"
