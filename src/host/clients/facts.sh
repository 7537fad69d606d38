#!/bin/sh
# Finds the programs on this host that use etcd, and emits their processes, units, manifests and config files.
# Arguments: the file that records a bootstrap host's pods, then the file rendered from the operator's template, if any.

emit_file bootstrap_files "$1"
shift
emit uid "$(id -u)"
emit boot "$(machine)"
emit hostname "$(uname -n)"
emit addresses "$(ip -o address show | awk '{ sub("/.*", "", $4); print $4 }')"
emit clock "$(date +%s)"

# Emits a file. A file that is too large is no error here, so that it blocks only the program that it belongs to.
emit_exact() { if is_too_large "$1"; then emit "too_large:$1"; else emit_file "exact:$1" "$1"; fi; }

if [ $# = 1 ] && [ -d "${1%/*}/" ]; then
  emit rendered_folder
  emit_exact "$1"
fi
emit_exact /etc/kubernetes/kubeadm-config.yaml
emit_exact /etc/origin/master/master-config.yaml
[ ! -f /etc/kubernetes/admin.conf ] || emit admin_kubeconfig
[ ! -x /usr/local/bin/master-restart ] || emit master_restart
for file in /var/lib/scaleup/repointing-*.json; do emit_file "mark:$file" "$file"; done

# Prints the Unix time at which a process started, by this host's clock. Argument: its PID.
start_time() {
  born=$(cut -d ' ' -f 22 "/proc/$1/stat" 2>/dev/null) || return 1
  echo "$(($(date +%s) - $(cut -d . -f 1 /proc/uptime) + born / 100))"
}

# shellcheck disable=SC2013 # These paths have no spaces.
for comm in $(grep -lsx kube-apiserver /proc/[0-9]*/comm); do
  process=${comm%/comm}
  emit api_server "${process#/proc/} $(flag_value "$process" etcd-servers)"
  emit overrides "${process#/proc/} $(flag_value "$process" etcd-servers-overrides)"
  ! started=$(start_time "${process#/proc/}") || emit api_server_started "$started"
done

watched=$(manifest_folder)
[ -z "$watched" ] || emit kubelet
for file in "${watched:-/etc/kubernetes/manifests}"/*; do
  if [ -f "$file" ] && grep -q kube-apiserver "$file" && grep -q -e --etcd-servers "$file"; then
    emit manifest "$file"
    emit_exact "$file"
  fi
done

units='kube-apiserver.service patroni.service'
for product in origin atomic-openshift; do
  units="$units $product-master.service $product-master-api.service $product-master-controllers.service"
done
# shellcheck disable=SC2013
for file in $(grep -lsE '^ExecStart=([^ ]*/python[^ ]* )?[^ ]*/(kube-apiserver|patroni)( |$)' /etc/systemd/system/*.service); do
  case $file in *@.service) ;; *) units="$units ${file##*/}" ;; esac
done
units="$units $(systemctl list-units --all --no-legend --plain 'patroni*.service' 2>/dev/null | cut -d ' ' -f 1)"

property() { printf '%s\n' "$properties" | sed -n "s/^$1=//p"; }

unit_files() {
  printf '%s\n' "$properties" | sed -n -e 's/^FragmentPath=//p' -e 's/^DropInPaths=//p' \
    -e 's/^EnvironmentFiles\{0,1\}=\(.*\) (ignore_errors=.*/\1/p'
}

# Emits the config files of the Patroni in $unit. Patroni's argument is a YAML file or a folder of them. It is read from
# the running process if possible, because ExecStart may contain an unexpanded variable.
describe_patroni() {
  emit "patroni:$unit"
  main=$(property MainPID)
  ! started=$(start_time "$main") || emit "started:$unit" "$started"
  config=$(tr '\000' '\n' 2>/dev/null <"/proc/$main/cmdline" | sed -n '/patroni\(\.py\)\{0,1\}$/{n;p;q;}') || true
  [ -n "$config" ] || config=$(property ExecStart | sed -n 's/.*argv\[\]=[^;]*patroni \([^ ]*\) ;.*/\1/p' | head -n 1)
  case $config in '' | /*) ;; *) config=$(property WorkingDirectory | tr -d '!')/$config ;; esac
  configs=$config
  [ ! -d "$config" ] || configs=$(find "${config%/}/" -maxdepth 1 -xtype f \( -name '*.yml' -o -name '*.yaml' \) | sort)
  for file in $configs; do emit "config:$unit" "$file"; done
  for file in $configs $(unit_files); do
    emit_exact "$file"
    [ ! -f "$file" ] || emit "written:$file" "$(stat -Lc %Y "$file")"
  done
}

set -f
# shellcheck disable=SC2086
for unit in $(printf '%s\n' $units | sort -u); do
  properties=$(systemctl show "$unit" -p Id -p LoadState -p ActiveState -p UnitFileState -p User -p FragmentPath \
    -p DropInPaths -p WorkingDirectory -p ExecStart -p ExecStop -p ExecStopPost -p MainPID -p EnvironmentFile \
    -p EnvironmentFiles 2>/dev/null) || continue
  case $properties in *LoadState=loaded*) emit unit "$properties" ;; *) continue ;; esac
  case $unit$(property ExecStart) in
    *kube-apiserver*) for file in $(unit_files); do emit_exact "$file"; done ;;
    *[/=\ ]patroni\ * | */patroni.py\ *) describe_patroni ;;
  esac
done
