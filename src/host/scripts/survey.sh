#!/bin/sh
# The system, its etcd units and its etcd processes.

emit uid "$(id -u)"
emit boot "$(machine)"
emit machine "$(uname -m)"
emit addresses "$(ip -o address show)"
[ ! -d /run/systemd/system ] || emit systemd
for tool in dnf yum apt-get docker podman; do
  ! has "$tool" || emit "tool:$tool" "$(command -v "$tool")"
done
[ ! -e /etc/debian_version ] || emit debian

units="etcd.service etcd_container.service"
for file in /etc/systemd/system/*etcd*.service; do
  case $file in *@.service) ;; *) [ ! -f "$file" ] || units="$units ${file##*/}" ;; esac
done
# shellcheck disable=SC2013 # These paths have no spaces.
for comm in $(grep -lsx etcd /proc/[0-9]*/comm); do
  process=${comm%/comm}
  arguments=$(tr '\000' '\n' 2>/dev/null <"$process/cmdline") || continue
  cgroup=$(cat "$process/cgroup" 2>/dev/null) || continue
  environment=$(tr '\000' '\n' 2>/dev/null <"$process/environ" | grep '^ETCD_') || true
  folder=$(readlink "$process/cwd") || continue
  namespace=$(readlink "$process/ns/pid") || continue
  born=$(cut -d ' ' -f 22 "$process/stat" 2>/dev/null) || continue
  # One that died meanwhile, in a crash loop say, would look like a stranger with no settings.
  grep -qs . "$process/cmdline" || continue
  emit process "${process#/proc/}"
  emit arguments "$arguments"
  emit environment "$environment"
  emit cgroup "$cgroup"
  emit folder "$folder"
  emit age "$(($(cut -d . -f 1 /proc/uptime) - born / 100))"
  [ "$namespace" = "$(readlink /proc/1/ns/pid)" ] || emit contained
  units="$units $(systemctl list-units --no-legend --plain --state=active,activating '*etcd*.service' | cut -d ' ' -f 1)"
done

set -f
# shellcheck disable=SC2086
for unit in $(printf '%s\n' $units | sort -u); do
  properties=$(systemctl show "$unit" -p Id -p LoadState -p ActiveState -p UnitFileState -p User \
    -p WorkingDirectory -p ExecStart -p Environment -p EnvironmentFile -p EnvironmentFiles) || continue
  emit unit "$properties"
  printf '%s\n' "$properties" |
    sed -n -e 's/^EnvironmentFiles\{0,1\}=\(.*\) (ignore_errors=.*/\1/p' -e 's/.*--env-file[= ]\([^ ]*\).*/\1/p' |
    while read -r file; do emit_file "file:$file" "$file"; done
done
emit clock "$(date +%s%N)"
