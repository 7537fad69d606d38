#!/bin/sh
# What a name stands for here.
printf '\0scaleup\0'
timeout 2 getent ahosts "$1" | cut -d ' ' -f 1
