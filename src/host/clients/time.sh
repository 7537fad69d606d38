#!/bin/sh
# The time by this host's clock.

emit time "$(date +%s)"
