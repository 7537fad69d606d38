#!/bin/sh
# How much a member has stored, and any database that it is being sent. Argument: its data folder.

emit kibibytes "$(du -sk "$1/member" 2>/dev/null | cut -f 1)"
emit incoming "$(find "$1/member/snap" -name 'tmp*' -printf '%T@ %s %f\n' 2>/dev/null | sort -n | tail -n 1)"
