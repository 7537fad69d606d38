#!/bin/sh
# Carries out a list of steps on etcd's service. Each `start` emits its Unix time as `started`.
# Arguments: the unit, manifest or container, the PIDs of the host's other etcds (as one argument), then the steps:
#   reload, stop, enable, disable, start
#   copy FOLDER BACKUP        Copies a folder into a backup folder.
#   own FOLDER USER           Creates a folder that only that user may enter.
#   end_founding LOG CONFIG   See the function of that name.
#   NAME ARG ARG              Calls step_NAME in swap_software.lib.sh.

unit=$1 others=$2
shift 2
failure=''

# Waits up to 10 s for etcd to run or fail, so that a run which waited for this script doesn't find etcd about to start.
await_process() {
  tries=0
  until grep -qsx etcd /proc/[0-9]*/comm || [ $((tries += 1)) -gt 200 ]; do
    case $(systemctl show "$unit" -p SubState) in *=failed | *=auto-restart*) return 0 ;; esac
    sleep 0.05
  done
}

is_dead() {
  case $unit in /*) ! pod_is_running "$others"; return ;; esac
  case $(systemctl show "$unit" -p SubState) in *=failed | *=auto-restart*) ;; *) return 1 ;; esac
}

# Changes initial-cluster-state from `new` to `existing`, once etcd's log lists the members. A static pod is then
# restarted, because the kubelet would restart it anyway when its manifest changes.
# Arguments: the log folder, and the config file.
end_founding() {
  case $unit in /*) config=$unit ;; *) config=$(readlink -f "$2") ;; esac
  is_set_to_found "$config" || return 0
  tries=0
  until log_lists_members "$1"; do
    # If etcd has died, the health check that follows will report why.
    ! is_dead || return 0
    [ $((tries += 1)) -lt 3000 ] || fail "etcd has written no log in $1"
    sleep 0.1
  done
  case $unit in
    /*)
      next=$(waiting_place "$unit")
      make_backup_folder "${next%/*}"
      set_to_existing "$unit" "${next%/*}/.draft" "$next"
      stop_pod "$unit" "$others"
      start_pod "$unit" "$others"
      ;;
    *)
      set_to_existing "$config" "$config.scaleup" "$config"
      case $config in /etc/systemd/*) systemctl daemon-reload ;; esac
      ;;
  esac
}

while [ $# -gt 0 ]; do
  case $unit:$1 in
    docker:*:start | podman:*:start)
      emit started "$(date +%s)"
      control_container "$unit" start
      ;;
    docker:*:stop | podman:*:stop | docker:*:enable | podman:*:enable | docker:*:disable | podman:*:disable)
      control_container "$unit" "$1"
      ;;
    /*:stop) stop_pod "$unit" "$others" ;;
    /*:start)
      emit started "$(date +%s)"
      start_pod "$unit" "$others"
      ;;
    # A static pod needs none of these steps: it starts at boot whenever its manifest is in place.
    /*:reload | /*:enable | /*:disable) ;;
    *:stop) stop_unit "$unit" ;;
    *:disable) systemctl disable --quiet "$unit" ;;
    *:enable) systemctl enable --quiet "$unit" ;;
    *:reload)
      # An interrupted package install leaves the unit masked.
      [ ! -L "/run/systemd/system/$unit" ] || systemctl unmask --quiet --runtime "$unit"
      systemctl daemon-reload
      ;;
    *:start)
      systemctl reset-failed "$unit" 2>/dev/null || true
      emit started "$(date +%s)"
      # After a crash, `start` would wait for the unit's RestartSec, and `restart` doesn't.
      case $(systemctl show "$unit" -p SubState) in *=auto-restart*) verb=restart ;; *) verb=start ;; esac
      # Don't block, because etcd reports ready only once it has quorum and has caught up.
      systemctl "$verb" --no-block "$unit"
      has_started=true
      ;;
    *:copy)
      # A failed copy is reported after the remaining steps, so that it doesn't leave etcd stopped.
      copy_into "$2" "$3" || failure="can't copy $2 to $3"
      shift 2
      ;;
    *:end_founding)
      end_founding "$2" "$3"
      shift 2
      ;;
    *:own)
      mkdir -p "$2"
      chown "$(with_group "$3")" "$2"
      chmod 700 "$2"
      label_data "$2"
      shift 2
      ;;
    *)
      "step_$1" "$2" "$3"
      shift 2
      ;;
  esac
  shift
done
[ -z "${has_started-}" ] || await_process
[ -z "$failure" ] || fail "$failure"
