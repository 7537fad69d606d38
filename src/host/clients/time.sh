#!/bin/sh
# Emits this host's Unix time as `time`.

emit time "$(date +%s)"
