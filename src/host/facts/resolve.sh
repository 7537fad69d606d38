#!/bin/sh
# Argument: a host name.

timeout 10 getent ahosts "$1" >/dev/null || emit unknown
