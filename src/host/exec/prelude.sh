#!/bin/sh
# Runs in front of every other script here.
set -eu
export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
umask 022
cd /

# Answers are NUL-terminated keys and values, after a marker that sets them off from login noise.
printf '\0scaleup\0' >&2
printf '\0scaleup\0'
emit() { printf '%s\0%s\0' "$1" "${2-}"; }

# The limit is the one that script.rs names.
is_too_large() { file_bytes=$(stat -Lc %s "$1" 2>/dev/null) && [ "$file_bytes" -gt 16777216 ]; }

# A file is sent whole, or the answer says why not. One that is missing, or goes meanwhile, is left out.
emit_file() {
  [ -f "$2" ] || return 0
  if is_too_large "$2"; then
    emit file_too_large "$2"
  elif file_content=$(base64 "$2" 2>/dev/null); then
    emit "base64:$1" "$file_content"
  elif [ -f "$2" ]; then
    emit file_unreadable "$2"
  fi
}

has() { command -v "$1" >/dev/null 2>&1; }
fail() { echo "$*" >&2; exit 1; }

# Backups hold keys and data, so only root may enter.
make_backup_folder() { (umask 077 && mkdir -p "$1"); }

# Before coreutils 8.24, sync takes no option.
flush() { sync -f "$1" 2>/dev/null || sync; }

# One file or folder. Without the option, the sync of uutils would wait for every file system.
persist() { sync -d "$1" 2>/dev/null || sync "$1"; }

# A user and that user's own group, for chown. The chown of uutils leaves the group alone after a bare colon.
with_group() { echo "$1:$(id -g -- "$1")"; }

# A file that appears whole or not at all, even on a full disk.
copy_whole() {
  if ! { cp -p "$1" "$2.scaleup" && persist "$2.scaleup"; }; then rm -f "$2.scaleup" && return 1; fi
  mv -f "$2.scaleup" "$2"
}

# A copy that ran out of room is removed, since it may have filled etcd's own disk.
copy_into() {
  make_backup_folder "$2" || return 1
  cp -aL "$1" "$2/" || { rm -rf "${2:?}/${1##*/}" && return 1; }
  flush "$2"
}

# The same under any name that a running system is reached by, and different on its clone.
machine() { echo "$(cat /proc/sys/kernel/random/boot_id) $(readlink /proc/1/ns/pid)"; }

# The next run waits for whatever holds this, and turns away whatever comes later.
join_work() {
  [ -d /run/scaleup/calls ] || fail "the host has restarted"
  exec 9>>/run/scaleup/work.lock
  flock -s 9
  [ "$(cat /run/scaleup/claim 2>/dev/null)" = "$1" ] || fail "the host has restarted, or another run has taken it over"
}

# etcd 3.5 can hang as it stops, and systemd would wait 90 s. Its log makes a kill safe. An engine has its own limit.
stop_unit() {
  timeout 10 systemctl stop "$1" && return
  main=$(systemctl show "$1" -p MainPID | cut -d = -f 2)
  ! grep -qsx etcd "/proc/$main/comm" || kill -KILL "$main" || true
  systemctl stop "$1"
}

# A script of etcd's name may start a container, so it is never run to ask for a version.
is_program() { [ -x "$1" ] && [ "$(head -c 4 "$1" 2>/dev/null | tail -c 3)" = ELF ]; }

version_of() {
  ! is_program "$1" || env -i ETCD_UNSUPPORTED_ARCH=arm64 "$1" --version 2>/dev/null | sed -n 's/^etcd Version: //p'
}

package_version() { version_of /usr/bin/etcd; }
