#!/bin/sh
# Goes in front of the scripts that ask what a folder for etcd's data is stored on.

# Two lines for each mount that the host is set up to have: its mount point, and the file that says so.
declared_mounts() {
  [ ! -f /etc/fstab ] || awk '$1 !~ /^#/ && $2 ~ /^\// && $3 != "swap" { print $2 }' /etc/fstab |
    while read -r point; do printf '%b\n/etc/fstab\n' "$point"; done
  for file in /etc/systemd/system/*.mount /run/systemd/system/*.mount /usr/lib/systemd/system/*.mount; do
    [ -f "$file" ] || continue
    point=$(sed -n 's/^ *Where *= *//p' "$file" | tail -n 1)
    [ -z "$point" ] || printf '%s\n%s\n' "$point" "$file"
  done
}

is_mounted() {
  # This sets off an automount.
  timeout 10 ls -d "$1/." >/dev/null 2>&1 || true
  POINT=$(printf %s "$1" | sed 's/\\/\\134/g; s/ /\\040/g') \
    awk '$5 == ENVIRON["POINT"] && !/ - autofs / { found = 1 } END { exit !found }' /proc/self/mountinfo
}

missing_mounts() {
  declared_mounts | while read -r point && read -r file; do
    # Distributions ship mount units that nobody has asked for.
    case $file:$point in /usr/*:/dev/* | /usr/*:/proc/* | /usr/*:/sys/*) continue ;; esac
    real=$(readlink -m "$point")
    if [ "$real" = / ] || is_mounted "$real"; then continue; fi
    case $file in /usr/*) [ "$(systemctl is-enabled "${file##*/}" 2>/dev/null)" = enabled ] || continue ;; esac
    printf '%s\n%s\n' "$real" "$file"
  done
}

# Fails if the way to the path is whole.
describe_gap() {
  real=$(readlink -m "$1") || real=$1
  while read -r point && read -r file; do
    case $real/ in "$point"/*) ;; *) case $1/ in "$point"/*) ;; *) continue ;; esac ;; esac
    emit unmounted "$point"
    emit declared_in "$file"
    return 0
  done <<END
$missing
END
  above=$1
  while [ -n "$above" ] && [ ! -e "$above" ]; do
    if [ -L "$above" ]; then
      emit dangling "$above"
      emit target "$(readlink "$above")"
      return 0
    fi
    case $above in */*) above=${above%/*} ;; *) break ;; esac
  done
  return 1
}

# Argument: a data folder, or the folder of a log. The parts of a data folder may be on volumes of their own.
describe_storage() {
  [ -n "${missing+set}" ] || missing=$(missing_mounts)
  emit storage "$1"
  if describe_gap "$1/member/snap" || describe_gap "$1/member/wal"; then return 0; fi
  # The loop has stopped at the deepest part that exists.
  kind=$(stat -fLc %T "${above:-/}") || return 0
  case $kind in tmpfs | ramfs) emit in_memory "$kind" ;; esac
}
