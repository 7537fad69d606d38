#!/bin/sh
# Reboots the host, if it has a record of the hold. Emits `refusal` with the reason if it can't.
# Arguments: the hold's ID, and what `machine` printed before the reboot. That value changes with each boot, so the host
# reboots only once, however often the script is sent.

[ "$(machine)" = "$2" ] || exit 0
if [ ! -e "/var/lib/scaleup/holds/$1.json" ]; then
  emit refusal "it has no record of the hold"
elif ! answer=$(systemctl --no-block reboot 2>&1) && [ "$(systemctl is-system-running)" != stopping ]; then
  emit refusal "$answer"
fi
