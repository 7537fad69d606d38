#!/bin/sh
# Goes in front of service.sh, and gives it the steps that change how a stopped member is run. Each takes two arguments.

# The unit that the next steps are about.
step_unit() { unit=$1; }

# Stops and disables one that may not even exist.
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

# A file, and where its copy goes. The first version is the one to go back to.
step_keep() {
  [ ! -e "$2" ] && [ ! -e "$2.absent" ] || return 0
  make_backup_folder "${2%/*}"
  if [ -e "$1" ]; then copy_whole "$1" "$2"; else : >"$2.absent"; fi
}

# A file, and the backup folder.
step_drop() {
  step_keep "$1" "$2$1"
  rm -f "$1"
}

# The package manager and the version.
step_package() { [ "$(package_version)" = "$2" ] || install_unstarted "$1" "$2"; }

# The old one may be on offer no longer. Its program is among the files that are restored.
step_old_package() { (step_package "$1" "$2") >/dev/null 2>&1 || true; }

# The folder of staged programs, which is in the folder that they go to, and the backup folder.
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

# A file or a folder, and its new owner.
step_hand() {
  [ ! -e "$1" ] || chown -RH "$(with_group "$2")" "$1"
  [ ! -d "$1" ] || label_data "$1"
}

# The backup folder, all of which goes back.
step_restore() {
  [ -d "$1" ] || return 0
  find "$1" -type f ! -name '*.scaleup' -printf '/%P\n' | while read -r name; do
    [ -e "$1${name%.absent}.absent" ] || mkdir -p "${name%/*}/"
    restore_file "$1" "${name%.absent}"
  done
  flush /etc
}
