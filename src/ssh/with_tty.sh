#!/bin/sh
# Runs a command with a controlling terminal, while its stdin, stdout and stderr bypass that terminal.
# The second argument is the command line, escaped for `printf %b`. The first is this script's own text.
command -v script >/dev/null || { echo 'script: not found' >&2 && exit 127; }
export SCALEUP_LINE="$2" SHELL=/bin/sh
exec 3<&0 4>&1 5>&2
# Old versions of `script` exit when their stdin ends. So stdin is a pipe that is also open for writing, and never ends.
# shellcheck disable=SC2016,SC2259
: | command script -qec 'eval "$(command printf %b "$SCALEUP_LINE") <&3 >&4 2>&5 3<&- 4>&- 5>&-"' /dev/null \
  0<>/proc/self/fd/0 >/dev/null
