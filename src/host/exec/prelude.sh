#!/bin/sh
# Sets up the shell and defines shared functions. scaleup puts this file in front of every script under src/host.
set -eu
export LC_ALL=C PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
umask 022
cd /

# A script reports to scaleup with `emit KEY [VALUE]`, which prints both, each ended by a NUL. The marker that is
# printed first separates the script's output from anything that the login printed.
printf '\0scaleup\0' >&2
printf '\0scaleup\0'
emit() { printf '%s\0%s\0' "$1" "${2-}"; }

# The limit is 16 MiB. It must match TOO_LARGE in exec/mod.rs.
is_too_large() { file_bytes=$(stat -Lc %s "$1" 2>/dev/null) && [ "$file_bytes" -gt 16777216 ]; }

# Emits a whole file ($2) under a key ($1), or the reason why it can't. A file that is missing or vanishes is skipped.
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

# Syncs the file system that holds a path. Before coreutils 8.24 sync has no -f, so all file systems are synced.
flush() { sync -f "$1" 2>/dev/null || sync; }

# Syncs one file or folder. Without -d, the sync of uutils would wait for every file system.
persist() { sync -d "$1" 2>/dev/null || sync "$1"; }

# Prints USER:GROUP for chown, with the user's primary group. The chown of uutils doesn't change the group for `USER:`.
with_group() { echo "$1:$(id -g -- "$1")"; }

# Copies a file atomically: even on a full disk, the destination is never left half written.
copy_whole() {
  if ! { cp -p "$1" "$2.scaleup" && persist "$2.scaleup"; }; then rm -f "$2.scaleup" && return 1; fi
  mv -f "$2.scaleup" "$2"
}

# Copies $1 into the backup folder $2. A failed copy is removed, because it may have filled etcd's own disk.
copy_into() {
  make_backup_folder "$2" || return 1
  cp -aL "$1" "$2/" || { rm -rf "${2:?}/${1##*/}" && return 1; }
  flush "$2"
}

# Prints an ID for this boot of this machine. It is the same whichever name the host is reached by, and differs on a
# clone.
machine() { echo "$(cat /proc/sys/kernel/random/boot_id) $(readlink /proc/1/ns/pid)"; }

# Takes a shared lock on work.lock, so that the next run waits for this script to end. Fails if another run has claimed
# the host, or the host has rebooted. Argument: this run's claim (see lock.sh).
join_work() {
  [ -d /run/scaleup/calls ] || fail "the host has restarted"
  exec 9>>/run/scaleup/work.lock
  flock -s 9
  [ "$(cat /run/scaleup/claim 2>/dev/null)" = "$1" ] || fail "the host has restarted, or another run has taken it over"
}

# Stops a unit, and kills etcd if that takes over 10 s: etcd 3.5 can hang as it stops, and systemd would wait 90 s. The
# write-ahead log makes a kill safe. A container engine is not killed, because it has its own timeout.
stop_unit() {
  timeout 10 systemctl stop "$1" && return
  main=$(systemctl show "$1" -p MainPID | cut -d = -f 2)
  ! grep -qsx etcd "/proc/$main/comm" || kill -KILL "$main" || true
  systemctl stop "$1"
}

# Succeeds for an ELF executable. A wrapper script named etcd may start a container, so it is never run for its version.
is_program() { [ -x "$1" ] && [ "$(head -c 4 "$1" 2>/dev/null | tail -c 3)" = ELF ]; }

version_of() {
  ! is_program "$1" || env -i ETCD_UNSUPPORTED_ARCH=arm64 "$1" --version 2>/dev/null | sed -n 's/^etcd Version: //p'
}

package_version() { version_of /usr/bin/etcd; }
