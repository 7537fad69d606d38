#!/bin/sh
# Arguments: the unit or manifest, and the Unix time to read from.

case $1 in
  /*)
    emit journal "$(find /var/log/pods -path '*etcd*' -name '*.log' -newermt "@$2" -exec tail -qn 200 {} + 2>/dev/null |
      sed -E 's/^[^ ]+ std(out|err) [FP] //')"
    ;;
  *) emit journal "$(journalctl --quiet --no-pager --output cat --lines 400 --unit "$1" --since "@$2")" ;;
esac
emit denials "$(recent_denials "$2")"
