#!/bin/sh
# Follows the prelude. A label that can't be set stops no script: etcd may be down, and a failed start shows the denial.

has_selinux() { has selinuxenabled && selinuxenabled; }

# A renamed file keeps the label that it was made with. A container's label stays, except on what systemd must read.
label_file() {
  has_selinux || return 0
  case $1 in
    *.service | *.conf | *.env | /etc/default/* | /etc/sysconfig/*) restorecon -F "$1" ;;
    *) restorecon "$1" ;;
  esac >&2 || true
  restorecon "$(dirname "$1")" >&2 || true
}

# A data folder in an unusual place is labelled like /var/lib/etcd, unless it has a label meant for etcd or a container.
label_data() (
  has_selinux || exit 0
  folder=$(readlink -f "$1")
  case $(stat -c %C "$folder" 2>/dev/null) in *:container_file_t:* | *:svirt_sandbox_file_t:*) exit 0 ;; esac
  usual=$(matchpathcon -n /var/lib/etcd) || usual=''
  case $(matchpathcon -n "$folder") in
    "$usual" | *:etcd_* | *:container_*) ;;
    *)
      if [ -n "$usual" ] && ! semanage fcontext -a -e /var/lib/etcd "$folder" >&2; then
        # Without a rule, restorecon would undo this.
        chcon -R "$usual" "$folder" >&2 || true
        exit 0
      fi
      ;;
  esac
  restorecon -R "$folder" >&2 || true
)

# Argument: the Unix time to read from. Without auditd, denials go to the journal.
recent_denials() {
  has_selinux || return 0
  {
    timeout 8 ausearch --input-logs --raw -m AVC,USER_AVC -ts recent </dev/null | awk -F '[(.]' -v since="$1" '$2 >= since'
    journalctl --quiet --no-pager --output cat --since "@$1" _TRANSPORT=audit _TRANSPORT=kernel
  } 2>/dev/null | grep etcd | grep -v permissive=1 | sed -n 's/.*avc: *\(denied.*\)/\1/p' |
    sed 's/ pid=[0-9]*//; s/  */ /g' | awk '!seen[$0]++' | tail -n 3
}
