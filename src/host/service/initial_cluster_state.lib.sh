#!/bin/sh
# An initial member needs initial-cluster-state=new only until its log lists the members. From then on the setting does nothing,
# unless the data is lost, and then it founds an empty cluster.

founding_state='((ETCD_INITIAL_CLUSTER_STATE|initial-cluster-state)[=:] *["'\'']?)new'

is_set_to_found() { grep -qsE "$founding_state" "$1"; }

# Argument: the folder of the log.
log_lists_members() {
  for segment in "$1"/*.wal; do
    case $segment in
      */0000000000000000-0000000000000000.wal) ! head -c 65536 "$segment" | grep -qa peerURLs || return 0 ;;
      *) [ ! -f "$segment" ] || return 0 ;;
    esac
  done
  return 1
}

# Arguments: a config or a manifest, where its next version is written first, and where that goes.
set_to_existing() {
  cp -pL "$1" "$2"
  sed -E "s/$founding_state/\\1existing/" "$1" >"$2"
  sync -d "$2" 2>/dev/null || sync "$2"
  mv -f "$2" "$3"
  restorecon "$3" 2>/dev/null || true
  sync -d "${3%/*}" 2>/dev/null || sync "${3%/*}"
}
