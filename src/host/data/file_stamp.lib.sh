#!/bin/sh
# Goes in front of the scripts that must notice a file changing.

stamp() { stat -Lc '%i %s %y' "$1" 2>/dev/null || true; }
