#!/bin/sh
# SELinux functions, which follow prelude.sh in front of every script. A failure to set a label is ignored: etcd may be
# down and waiting to be started, and if that start fails, scaleup shows the denial.

has_selinux() { has selinuxenabled && selinuxenabled; }

# Relabels a file and its folder, because a renamed file keeps the label that it was created with. A container label is
# kept, except on files that systemd must read.
label_file() {
  has_selinux || return 0
  case $1 in
    *.service | *.conf | *.env | /etc/default/* | /etc/sysconfig/*) restorecon -F "$1" ;;
    *) restorecon "$1" ;;
  esac >&2 || true
  restorecon "$(dirname "$1")" >&2 || true
}

# Labels a data folder like /var/lib/etcd, unless it already has a label that is meant for etcd or for a container.
label_data() (
  has_selinux || exit 0
  folder=$(readlink -f "$1")
  case $(stat -c %C "$folder" 2>/dev/null) in *:container_file_t:* | *:svirt_sandbox_file_t:*) exit 0 ;; esac
  usual=$(matchpathcon -n /var/lib/etcd) || usual=''
  case $(matchpathcon -n "$folder") in
    "$usual" | *:etcd_* | *:container_*) ;;
    *)
      if [ -n "$usual" ] && ! semanage fcontext -a -e /var/lib/etcd "$folder" >&2; then
        # semanage could not add a rule, so set the label directly, and skip restorecon, which would undo it.
        chcon -R "$usual" "$folder" >&2 || true
        exit 0
      fi
      ;;
  esac
  restorecon -R "$folder" >&2 || true
)

# Prints the last three SELinux denials that mention etcd. Argument: the Unix time to read from.
# The journal is read too, because denials go there when auditd is not running.
recent_denials() {
  has_selinux || return 0
  {
    timeout 8 ausearch --input-logs --raw -m AVC,USER_AVC -ts recent </dev/null | awk -F '[(.]' -v since="$1" '$2 >= since'
    journalctl --quiet --no-pager --output cat --since "@$1" _TRANSPORT=audit _TRANSPORT=kernel
  } 2>/dev/null | grep etcd | grep -v permissive=1 | sed -n 's/.*avc: *\(denied.*\)/\1/p' |
    sed 's/ pid=[0-9]*//; s/  */ /g' | awk '!seen[$0]++' | tail -n 3
}
