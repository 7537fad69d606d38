#!/bin/sh
# Argument: a file.

emit sha256 "$(sha256sum <"$1" | cut -d ' ' -f 1 | tr -d '\n')"
