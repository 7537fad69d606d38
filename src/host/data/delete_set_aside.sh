#!/bin/sh
# Deletes items that scaleup has set aside. It follows no link, and enters no other file system. It emits nothing.
# Arguments: their paths.

for path; do [ ! -e "$path" ] || find "$path" -xdev -depth -delete; done
