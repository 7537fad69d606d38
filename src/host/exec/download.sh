#!/bin/sh
# Argument: a file, which is sent as it is.

exec cat -- "$1"
