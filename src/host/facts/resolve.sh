#!/bin/sh
# Emits `unknown` if this host can't resolve a name. Argument: the name.

timeout 10 getent ahosts "$1" >/dev/null || emit unknown
