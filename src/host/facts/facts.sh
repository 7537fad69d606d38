#!/bin/sh
# Emits the basic facts of a host: the system, and etcd's processes, containers, static pod manifests and units, with
# their config files. It takes no arguments.

emit uid "$(id -u)"
emit boot "$(machine)"
emit hostname "$(uname -n)"
emit machine "$(uname -m)"
emit addresses "$(ip -o address show)"
[ -d /run/systemd/system ] || exit 0
emit systemd
for tool in dnf yum apt-get docker podman; do
  ! has "$tool" || emit "tool:$tool" "$(command -v "$tool")"
done
[ ! -e /etc/debian_version ] || emit debian
if [ -e /lib/systemd/system/etcd.service ] || [ -e /usr/lib/systemd/system/etcd.service ]; then emit package; fi

# Ends the script if systemd doesn't answer, so that a stuck systemd is not mistaken for one with no etcd units.
require_systemd() { defaults=$(timeout 20 systemctl show-environment) || { emit systemd_is_silent && exit 0; }; }
require_systemd
emit defaults "$(printf '%s\n' "$defaults" | grep -iE '^(ETCD_|https?_proxy=)' || true)"

describe_process() {
  arguments=$(tr '\000' '\n' 2>/dev/null <"$1/cmdline") || return 0
  cgroup=$(cat "$1/cgroup" 2>/dev/null) || return 0
  environment=$(tr '\000' '\n' 2>/dev/null <"$1/environ" | grep '^ETCD_') || true
  folder=$(readlink "$1/cwd") || return 0
  namespace=$(readlink "$1/ns/pid") || return 0
  born=$(cut -d ' ' -f 22 "$1/stat" 2>/dev/null) || return 0
  program=$(readlink "$1/exe") || return 0
  traits=''
  [ "$namespace" = "$(readlink /proc/1/ns/pid)" ] || traits=contained
  if is_in_pod "$1"; then
    traits="$traits in_pod"
    ! has_own_network "$1" || traits="$traits own_network"
  fi
  config=''
  case $arguments$environment in
    *config-file*) config=$(flag_value "$1" config-file) ;;
    *ETCD_CONFIG_FILE=*) config=$(echo "$environment" | sed -n 's/^ETCD_CONFIG_FILE=//p') ;;
  esac
  # Skip a process that has just died, as in a crash loop. It would look like an unknown etcd with no settings.
  grep -qs . "$1/cmdline" || return 0
  age=$(($(cut -d . -f 1 /proc/uptime) - born / 100))
  emit process "${1#/proc/}"
  emit arguments "$arguments"
  emit environment "$environment"
  emit cgroup "$cgroup"
  emit folder "$folder"
  emit container_files "$(grep -so 'containers/[0-9a-f]\{64\}/[a-z/]*hostname /etc/hostname' "$1/mountinfo")"
  emit program "$program"
  emit age "$age"
  for trait in $traits; do emit "$trait"; done
  case $config in '') return 0 ;; /*) config=$1/root$config ;; *) config=$1/cwd/$config ;; esac
  emit_file config "$config"
  [ -z "$(find -L "$config" -newermt "@$(($(date +%s) - age + 2))" 2>/dev/null)" ] || emit config_is_newer
}

units="etcd.service etcd_container.service"
for file in /etc/systemd/system/*etcd*.service $(grep -lsE '^ExecStart=[^ ]*/etcd( |$)' /etc/systemd/system/*.service); do
  case $file in *@.service) ;; *) [ ! -f "$file" ] || units="$units ${file##*/}" ;; esac
done
processes=$(grep -lsx etcd /proc/[0-9]*/comm) || true
for comm in $processes; do describe_process "${comm%/comm}"; done
[ -z "$processes" ] ||
  units="$units $(systemctl list-units --no-legend --plain --state=active,activating '*etcd*.service' | cut -d ' ' -f 1)"

! has docker || describe_docker_containers
! has podman || describe_podman_containers

watched=$(manifest_folder)
[ -z "$watched" ] || emit kubelet "$watched"
for folder in ${watched:-/etc/kubernetes/manifests /etc/origin/node/pods}; do
  for file in "$folder"/* "${folder%/*}"/scaleup-waiting/*; do
    if [ ! -f "$file" ] || is_too_large "$file" || ! grep -q etcd "$file"; then continue; fi
    live=$folder/${file##*/} next=$folder/${file##*/}
    ! is_next "$live" || next=$(waiting_place "$live")
    [ "$file" = "$next" ] || continue
    emit manifest "$live"
    emit_file pod "$file"
    [ ! -e "$live" ] || emit live
  done
done

# Emits a file that a unit names. A missing file gets an empty value, so that scaleup doesn't ask for it again.
emit_named() { if [ -f "$1" ]; then emit_file "file:$1" "$1"; else emit "file:$1"; fi; }

properties_of() {
  systemctl show "$1" -p Id -p LoadState -p ActiveState -p UnitFileState -p User -p FragmentPath \
    -p DropInPaths -p WorkingDirectory -p ExecStart -p Environment -p EnvironmentFile -p EnvironmentFiles
}

set -f
# shellcheck disable=SC2086
for unit in $(printf '%s\n' $units | sort -u); do
  properties=$(properties_of "$unit") || { require_systemd && properties=$(properties_of "$unit"); } || continue
  case $properties in *LoadState=loaded*) emit unit "$properties" ;; *) continue ;; esac
  printf '%s\n' "$properties" |
    sed -n -e 's/^EnvironmentFiles\{0,1\}=\(.*\) (ignore_errors=.*/\1/p' -e 's/.*--env-file[= ]\([^ ]*\).*/\1/p' |
    while read -r file; do emit_named "$file"; done
  for file in $(printf '%s\n' "$properties" | sed -n -e 's/^FragmentPath=//p' -e 's/^DropInPaths=//p'); do
    case $file in /etc/*) emit_named "$file" ;; *) emit "file:$file" ;; esac
  done
  file=$(printf '%s\n' "$properties" | sed -n 's/^ExecStart=.*argv\[\]=\([^ ]*\).*/\1/p' | head -n 1)
  if [ "$(head -c 2 "$file" 2>/dev/null)" = '#!' ]; then emit_named "$file"; else emit "file:$file"; fi
done
emit clock "$(date +%s%N)"
