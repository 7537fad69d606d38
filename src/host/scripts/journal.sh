#!/bin/sh
# Arguments: the unit, and the Unix time to read from.

emit journal "$(journalctl --quiet --no-pager --output cat --lines 400 --unit "$1" --since "@$2")"
