#!/bin/sh
# Writes a file to stdout, unchanged. Argument: the file.

exec cat -- "$1"
