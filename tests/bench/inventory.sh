#!/usr/bin/env bash
# Prints the CPU time that scaleup takes to read 10,000 hosts from each kind of inventory, as the median of five runs.
# It fails if any takes a second or more. Argument: the scaleup binary.
set -euo pipefail
scaleup=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p folders/{group_vars,host_vars}
touch ansible.cfg

# The inventory has 500 racks of 20 hosts. Each host has four variables, and each rack has one.
awk 'BEGIN {
  for (rack = 0; rack < 500; rack++) {
    printf "[site:children]\nrack%d\n[rack%d:vars]\nrack=%d\n[rack%d]\n", rack, rack, rack, rack > "hosts.ini"
    printf "[site:children]\nrack%d\n[rack%d]\n", rack, rack > "folders/hosts"
    printf "%s    rack%d:\n      vars:\n        rack: %d\n      hosts:\n", rack ? "" : "site:\n  children:\n", rack, rack > "hosts.yml"
    file = "folders/group_vars/rack" rack ".yml"; print "rack: " rack > file; close(file)
    for (slot = 0; slot < 20; slot++) {
      host = "h" rack "-" slot ".example.com"
      printf "%s ansible_host=192.0.2.%d slot=%d role=web zone=\"east 1\"\n", host, slot, slot > "hosts.ini"
      print host > "folders/hosts"
      variables = sprintf("ansible_host: 192.0.2.%d\nslot: %d\nrole: web\nzone: east 1", slot, slot)
      file = "folders/host_vars/" host ".yml"; print variables > file; close(file)
      gsub(/\n/, "\n          ", variables)
      printf "        %s:\n          %s\n", host, variables > "hosts.yml"
    }
  }
}'
"$scaleup" -i hosts.ini inventory --list >expected.json
# The dynamic inventory prints this listing, in which the racks' variables are already merged into each host's.
printf '#!/bin/sh\nexec cat expected.json\n' >program
chmod +x program

TIMEFORMAT='%U %S'
for source in hosts.ini hosts.yml folders program; do
  seconds=$(for _ in 1 2 3 4 5; do { time "$scaleup" -i "$source" inventory --list >listing.json; } 2>&1; done |
    awk '{ printf "%.2f\n", $1 + $2 }' | sort -n | sed -n 3p)
  cmp expected.json listing.json
  printf '%-10s %s s\n' "$source" "$seconds"
  [[ $seconds == 0.* ]]
done
