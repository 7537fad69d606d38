#!/bin/sh
# Pulls a container image if it is missing, and then emits `changed`. Arguments: the container engine and the image.

engine=$1 image=$2

[ "$engine" != docker ] || systemctl start docker.service
if ! "$engine" inspect --type image -- "$image" >/dev/null 2>&1; then
  "$engine" pull -- "$image" >/dev/null
  emit changed
fi
