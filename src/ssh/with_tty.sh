#!/bin/sh
# Gives a command a terminal that none of its input or output passes through. Second argument: its line, escaped.
command -v script >/dev/null || { echo 'script: not found' >&2 && exit 127; }
export SCALEUP_LINE="$2" SHELL=/bin/sh
exec 3<&0 4>&1 5>&2
# Old versions of script stop at the end of their input, which a pipe that is also open for writing never reaches.
# shellcheck disable=SC2016,SC2259
: | command script -qec 'eval "$(command printf %b "$SCALEUP_LINE") <&3 >&4 2>&5 3<&- 4>&- 5>&-"' /dev/null \
  0<>/proc/self/fd/0 >/dev/null
