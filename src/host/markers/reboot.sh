#!/bin/sh
# Reboots, once however often it is sent, and only under a hold.
# Arguments: the hold's ID, and the boot that is to end.

[ "$(machine)" = "$2" ] || exit 0
if [ ! -e "/var/lib/scaleup/holds/$1.json" ]; then
  emit refusal "it has no record of the hold"
elif ! answer=$(systemctl --no-block reboot 2>&1) && [ "$(systemctl is-system-running)" != stopping ]; then
  emit refusal "$answer"
fi
