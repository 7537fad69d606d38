#!/bin/sh
# The programs that use etcd, with their configs.
# Arguments: the record of a bootstrap host's pods, and if there is one, the file that the operator's template makes.

emit_file bootstrap_files "$1"
shift
emit uid "$(id -u)"
emit boot "$(machine)"
emit hostname "$(uname -n)"
emit addresses "$(ip -o address show | awk '{ sub("/.*", "", $4); print $4 }')"
emit clock "$(date +%s)"

# One that is too large holds up only the program that it belongs to.
emit_exact() { if is_too_large "$1"; then emit "too_large:$1"; else emit_file "exact:$1" "$1"; fi; }

if [ $# = 1 ] && [ -d "${1%/*}/" ]; then
  emit rendered_folder
  emit_exact "$1"
fi
emit_exact /etc/kubernetes/kubeadm-config.yaml
emit_exact /etc/origin/master/master-config.yaml
[ ! -x /usr/local/bin/master-restart ] || emit master_restart
for file in /var/lib/scaleup/repointing-*.json; do emit_file "mark:$file" "$file"; done

# shellcheck disable=SC2013 # These paths have no spaces.
for comm in $(grep -lsx kube-apiserver /proc/[0-9]*/comm); do
  process=${comm%/comm}
  emit api_server "${process#/proc/} $(flag_value "$process" etcd-servers)"
  born=$(cut -d ' ' -f 22 "$process/stat" 2>/dev/null) || continue
  emit api_server_started "$(($(date +%s) - $(cut -d . -f 1 /proc/uptime) + born / 100))"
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
for file in $(grep -lsE '^ExecStart=[^ ]*/(kube-apiserver|patroni)( |$)' /etc/systemd/system/*.service); do
  case $file in *@.service) ;; *) units="$units ${file##*/}" ;; esac
done

set -f
# shellcheck disable=SC2086
for unit in $(printf '%s\n' $units | sort -u); do
  properties=$(systemctl show "$unit" -p Id -p LoadState -p ActiveState -p UnitFileState -p User -p FragmentPath \
    -p DropInPaths -p WorkingDirectory -p ExecStart -p EnvironmentFile -p EnvironmentFiles 2>/dev/null) || continue
  case $properties in *LoadState=loaded*) emit unit "$properties" ;; *) continue ;; esac
  case $properties in
    *kube-apiserver*)
      for file in $(printf '%s\n' "$properties" | sed -n -e 's/^FragmentPath=//p' -e 's/^DropInPaths=//p' \
        -e 's/^EnvironmentFiles\{0,1\}=\(.*\) (ignore_errors=.*/\1/p'); do
        emit_exact "$file"
      done
      ;;
    *patroni*)
      file=$(printf '%s\n' "$properties" | sed -n 's/^ExecStart=.*argv\[\]=.*patroni \(\/[^ ]*\) ;.*/\1/p' | head -n 1)
      [ ! -f "$file" ] || { emit "config:$unit" "$file" && emit_exact "$file"; }
      ;;
  esac
done
