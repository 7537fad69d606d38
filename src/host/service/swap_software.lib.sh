#!/bin/sh
# Extra steps for service.sh, which change how a stopped member is run. Each is passed two arguments, used or not.

# Makes the steps that follow apply to another unit.
step_unit() { unit=$1; }

# Stops and disables the unit, which need not exist. Argument: the PIDs of the host's other etcds.
step_retire() {
  case $unit in
    /*) stop_pod "$unit" "$1" && return ;;
    docker:* | podman:*)
      control_container "$unit" disable
      control_container "$unit" stop
      return
      ;;
  esac
  stop_unit "$unit" 2>/dev/null || ! systemctl is-active --quiet "$unit" || fail "can't stop $unit"
  systemctl disable --quiet "$unit" 2>/dev/null || true
}

step_unmask() { case $unit in /*) ;; *) systemctl unmask --quiet "$unit" 2>/dev/null || true ;; esac; }

# Copies a file ($1) to its backup ($2), unless that exists: a restore must bring back the first version.
step_keep() {
  [ ! -e "$2" ] && [ ! -e "$2.absent" ] || return 0
  make_backup_folder "${2%/*}"
  if [ -e "$1" ]; then copy_whole "$1" "$2"; else : >"$2.absent"; fi
}

# Backs up a file and deletes it. Arguments: the file, and the backup folder.
step_drop() {
  step_keep "$1" "$2$1"
  rm -f "$1"
}

# Installs a version of the package. Arguments: the package manager and the version.
step_package() { [ "$(package_version)" = "$2" ] || install_unstarted "$1" "$2"; }

# Reinstalls the old package, if it is still available. A failure is ignored, because the binary is restored from
# backup.
step_old_package() { (step_package "$1" "$2") >/dev/null 2>&1 || true; }

# Moves staged binaries up into the folder above them. Arguments: the staging folder, and the backup folder.
step_programs() {
  for name in etcdutl etcdctl etcd; do
    [ -f "$1/$name" ] || continue
    step_keep "${1%/*}/$name" "$2${1%/*}/$name"
    mv -f "$1/$name" "${1%/*}/$name"
    label_file "${1%/*}/$name"
  done
  rmdir "$1" 2>/dev/null || true
  persist "${1%/*}"
}

# Changes the owner of a file, or of a folder and its contents. Arguments: the path, and the new owner.
step_hand() {
  [ ! -e "$1" ] || chown -RH "$(with_group "$2")" "$1"
  [ ! -d "$1" ] || label_data "$1"
}

# Restores every file in a backup folder. Argument: that folder.
step_restore() {
  [ -d "$1" ] || return 0
  find "$1" -type f ! -name '*.scaleup' -printf '/%P\n' | while read -r name; do
    [ -e "$1${name%.absent}.absent" ] || mkdir -p "${name%/*}/"
    restore_file "$1" "${name%.absent}"
  done
  flush /etc
}
