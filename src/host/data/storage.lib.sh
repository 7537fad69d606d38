#!/bin/sh
# A library for scripts that check the storage under etcd's data: is it mounted, and does it survive a reboot?

# Prints two lines for each mount in fstab or in a mount unit: the mount point, and the file that declares it.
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
  # Listing the folder triggers any automount.
  timeout 10 ls -d "$1/." >/dev/null 2>&1 || true
  POINT=$(printf %s "$1" | sed 's/\\/\\134/g; s/ /\\040/g') \
    awk '$5 == ENVIRON["POINT"] && !/ - autofs / { found = 1 } END { exit !found }' /proc/self/mountinfo
}

missing_mounts() {
  declared_mounts | while read -r point && read -r file; do
    # Distributions ship mount units that are not in use, so a unit under /usr counts only if it is enabled.
    case $file:$point in /usr/*:/dev/* | /usr/*:/proc/* | /usr/*:/sys/*) continue ;; esac
    real=$(readlink -m "$point")
    if [ "$real" = / ] || is_mounted "$real"; then continue; fi
    case $file in /usr/*) [ "$(systemctl is-enabled "${file##*/}" 2>/dev/null)" = enabled ] || continue ;; esac
    printf '%s\n%s\n' "$real" "$file"
  done
}

# Emits the missing mount or dangling symlink that a path leads through. Fails if there is none.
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

# Emits `storage`, then any fault: `unmounted`, `dangling` or `in_memory`. Argument: a data folder or a log folder.
# member/snap and member/wal are both checked, because each may be on its own volume.
describe_storage() {
  [ -n "${missing+set}" ] || missing=$(missing_mounts)
  emit storage "$1"
  if describe_gap "$1/member/snap" || describe_gap "$1/member/wal"; then return 0; fi
  # describe_gap has left $above at the deepest part of the path that exists.
  kind=$(stat -fLc %T "${above:-/}") || return 0
  case $kind in tmpfs | ramfs) emit in_memory "$kind" ;; esac
}
