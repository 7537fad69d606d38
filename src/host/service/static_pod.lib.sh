#!/bin/sh
# A library for scripts that deal with static pods.

# Prints the value of a flag on a process's command line. Arguments: /proc/PID, and the flag's name.
flag_value() { tr '\000' '\n' 2>/dev/null <"$1/cmdline" | sed -n -e "s/^--\{0,1\}$2=//p" -e "/^--\{0,1\}$2\$/{n;p;}" | tail -n 1; }

# Prints the folder in which the running kubelet looks for static pod manifests.
manifest_folder() {
  # shellcheck disable=SC2013 # These paths have no spaces.
  for comm in $(grep -lsx -e kubelet -e hyperkube /proc/[0-9]*/comm); do
    kubelet=${comm%/comm}
    path=$(flag_value "$kubelet" pod-manifest-path)
    [ -n "$path" ] || path=$(sed -n '/^ *#/d; s/.*staticPodPath["'\'']\{0,1\} *: *["'\'']\{0,1\}\([^"'\'', ]*\).*/\1/p' \
      "$kubelet/root$(flag_value "$kubelet" config)" 2>/dev/null | head -n 1)
    [ -z "$path" ] || { echo "${path%/}" && return; }
  done
}

# Prints where a manifest is kept, out of the kubelet's sight, until the pod's next start.
waiting_place() { echo "${1%/*/*}/scaleup-waiting/${1##*/}"; }

# Succeeds if the next start should use the waiting manifest. It is out of date if the live manifest is newer.
is_next() { [ -f "$(waiting_place "$1")" ] && { [ ! -e "$1" ] || [ -z "$(find -L "$1" -newer "$(waiting_place "$1")")" ]; }; }

is_in_pod() { grep -qs '/pods/[^ ]*/etc-hosts ' "$1/mountinfo"; }
has_own_network() { [ "$(readlink "$1/ns/net")" != "$(readlink /proc/1/ns/net)" ]; }

# Succeeds if etcd is running in a pod on the host's network. Argument: the PIDs to ignore.
pod_is_running() {
  # shellcheck disable=SC2013
  for comm in $(grep -lsx etcd /proc/[0-9]*/comm); do
    process=${comm%/comm}
    case " $1 " in *" ${process#/proc/} "*) continue ;; esac
    ! is_in_pod "$process" || has_own_network "$process" || return 0
  done
  return 1
}

require_kubelet() {
  [ "$(manifest_folder)" = "${1%/*}" ] || fail "no running kubelet reads ${1%/*}; start it"
}

keep_old_manifest() {
  kept=/var/backups/scaleup/$(date -u +%FT%H%M%S.%3NZ)/files$1
  make_backup_folder "${kept%/*}"
  cp -pL "$1" "$kept"
}

# Stops a static pod by moving its manifest away. Arguments: the manifest, and the PIDs of the host's other etcds.
stop_pod() {
  waiting=$(waiting_place "$1")
  ! pod_is_running "$2" || require_kubelet "$1"
  if [ -e "$1" ]; then
    keep_old_manifest "$1"
    make_backup_folder "${waiting%/*}"
    if is_next "$1"; then rm "$1"; else mv -f "$1" "$waiting"; fi
    persist "${1%/*}"
    # A pod in a crash loop may be just about to start again.
    pod_is_running "$2" || sleep 2
  fi
  tries=0
  while pod_is_running "$2"; do
    if [ $((tries += 1)) -ge 900 ]; then
      # Put the manifest back, or the kubelet would stop etcd later, when nobody is watching.
      [ -z "${kept-}" ] || cp -p "$kept" "$1"
      fail "the kubelet has not stopped etcd within 90 s"
    fi
    sleep 0.1
  done
}

pod_logs() { find /var/log/pods -path '*etcd*' -name '*.log' -size +0 -printf '%p %i\n' 2>/dev/null || true; }

kubelet_complaints() {
  journalctl --quiet --no-pager --output cat --since "@$1" _COMM=kubelet _COMM=hyperkube | grep -E '^E.*etcd' | tail -n 3
}

# Starts a static pod, and returns once etcd is running or has run. The kubelet may have to pull the image first.
# The arguments are those of stop_pod.
start_pod() {
  require_kubelet "$1"
  since=$(date +%s) earlier_logs=$(pod_logs)
  if is_next "$1"; then
    [ ! -e "$1" ] || keep_old_manifest "$1"
    mkdir -p "${1%/*}"
    mv -f "$(waiting_place "$1")" "$1"
    label_file "$1"
    persist "${1%/*}"
    rmdir "$(dirname "$(waiting_place "$1")")" 2>/dev/null || true
  fi
  [ -f "$1" ] || fail "$1 is missing"
  tries=0
  until pod_is_running "$2" || pod_logs | grep -qvFx -e "$earlier_logs"; do
    if [ $((tries += 1)) -ge 3600 ] || { [ $((tries % 20)) = 0 ] && kubelet_complaints "$since" | grep -q ErrImage; }; then
      kubelet_complaints "$since" >&2
      fail "the kubelet has not started etcd"
    fi
    sleep 0.1
  done
}
