#!/usr/bin/env bash
# The part of the lab that runs inside the lab's namespaces. Call it through ./lab, whose help lists the commands.
set -euo pipefail

# A test calls this script hundreds of times, so it avoids starting other programs. $0 is always an absolute path.
here=${0%/*}
cache=$SCALEUP_LAB_CACHE
home=$SCALEUP_LAB/lab-home
# The hosts' disks are in memory, so they vanish with the lab, and one test's fsync never stalls another test's etcd.
disks=/run/lab-disks
cgroups=/sys/fs/cgroup/scaleup-lab-$(stat -Lc %i /proc/self/ns/pid)

fail() { echo "lab: $*" >&2; exit 2; }

check_name() { [[ $1 =~ ^h[1-9]$ ]] || fail "'$1' is not a host; they are h1 to h9"; }

address_of() { echo "10.77.0.1${1#h}"; }

host_table() {
  printf '127.0.0.1 localhost\n::1 ip6-localhost\n'
  for n in $(seq 9); do echo "$(address_of "h$n") h$n"; done
}

init() {
  # The lab's own folder may be under /run, which the new tmpfs hides. So keep it open, and bind it back afterwards.
  exec 8<"$SCALEUP_LAB"
  mount -t tmpfs -o size=90%,mode=755 lab /run
  mkdir -p "$SCALEUP_LAB" "$disks"
  mount --no-canonicalize --bind /proc/self/fd/8 "$SCALEUP_LAB"
  [ "$(stat -fc %T /sys/fs/cgroup)" = cgroup2fs ] || mount -t cgroup2 lab /sys/fs/cgroup
  # Remove any cgroups left by a killed lab whose PID namespace had the same number. They would make its hosts seem to
  # be on.
  find "$cgroups" -depth -type d -delete 2>/dev/null || true

  ln -s "$(find "$cache/share/bin" -mindepth 1 -maxdepth 1 | sort -V | tail -n 1)" "$disks/newest-etcd"

  ip link set lo up
  ip link add lab0 type bridge
  ip address add 10.77.0.1/24 dev lab0
  ip link set lab0 up

  # ssh reads the home folder from /etc/passwd, so a changed copy of that file keeps the real ~/.ssh out of the lab.
  rm -rf "$home"
  mkdir -p "$home/.ssh"
  ssh-keygen -q -t ed25519 -N '' -C lab -f "$home/.ssh/id_ed25519"
  awk -F: -v OFS=: -v home="$home" '$1 == "root" { $6 = home } 1' /etc/passwd >"$SCALEUP_LAB/lab-passwd"
  host_table >"$SCALEUP_LAB/lab-hosts"
  mount --bind "$SCALEUP_LAB/lab-passwd" /etc/passwd
  mount --bind "$SCALEUP_LAB/lab-hosts" /etc/hosts

  touch "$SCALEUP_LAB/ready"
  echo ready
  cat >/dev/null
  cut_all
}

# Removes the units and hooks that no test needs, and that would slow every boot, login, reload or package install.
trim() {
  local root=$1 unit
  for unit in user@.service man-db.timer modprobe@.service systemd-modules-load.service systemd-pstore.service \
    dev-hugepages.mount sys-kernel-{config,debug,tracing}.mount sys-fs-fuse-connections.mount; do
    ln -s /dev/null "$root/etc/systemd/system/$unit"
  done
  rm -f "$root"/usr/lib/systemd/system-generators/* "$root"/var/lib/man-db/auto-update \
    "$root"/etc/apt/apt.conf.d/70debconf "$root"/etc/update-motd.d/*
}

make_disk() {
  local host=$1 family=$2 disk=$disks/$1 root=$disks/$1/root user
  mkdir -p "$disk"/{upper,work,root,docker,containers,containerd}
  mount -t overlay lab -o "lowerdir=$cache/image,upperdir=$disk/upper,workdir=$disk/work" "$root"
  trim "$root"
  echo "$host" >"$root/etc/hostname"
  host_table >"$root/etc/hosts"
  tr -d - </proc/sys/kernel/random/uuid >"$root/etc/machine-id"
  ssh-keygen -q -t ed25519 -N '' -C '' -f "$root/etc/ssh/ssh_host_ed25519_key"
  echo "$host,$(address_of "$host") $(cat "$root/etc/ssh/ssh_host_ed25519_key.pub")" >>"$home/.ssh/known_hosts"
  for user in root home/admin; do
    install -D -m 644 "$home/.ssh/id_ed25519.pub" "$root/$user/.ssh/authorized_keys"
  done
  case $family in
    deb) rm "$root"/usr/bin/{dnf,rpm} ;;
    rpm)
      rm "$root"/usr/bin/{apt,apt-get,apt-cache,dpkg,dpkg-query} "$root/etc/os-release"
      printf 'ID=lab\nID_LIKE="rhel fedora"\nVERSION_ID=9\n' >"$root/etc/os-release"
      ;;
    *) fail "'$family' is not a kind of host; they are deb and rpm" ;;
  esac

  ip netns add "$host"
  ip link add "$host" type veth peer name eth0 address "02:00:00:00:00:0${host#h}" netns "$host"
  ip link set "$host" master lab0
  ip -n "$host" address add "$(address_of "$host")/24" dev eth0
  ip -n "$host" link set eth0 up
}

power_on() {
  local host=$1 disk=$disks/$1
  [ ! -d "$cgroups/$host" ] || return 0
  ip link set "$host" up
  # Each host gets its own cgroup. Otherwise one host's systemd would stop another host's services.
  mkdir -p "$cgroups/$host"
  (
    echo $BASHPID >"$cgroups/$host/cgroup.procs"
    # Each boot gets its own /run/systemd/nspawn, so that files left there by a power cut don't block the next boot.
    mkdir -p /run/systemd/nspawn
    # The console is copied to the host's log file. If nothing read it, it would fill up while a boot waits for etcd,
    # and systemd would block on it forever.
    # shellcheck disable=SC2016
    SYSTEMD_SECCOMP=0 SYSTEMD_NSPAWN_API_VFS_WRITABLE=network SYSTEMD_NSPAWN_LOCK=0 \
      exec setsid unshare --mount sh -c 'mount -t tmpfs lab /run/systemd/nspawn && exec "$@"' - \
      systemd-nspawn --quiet --boot --register=no --keep-unit --machine="$host" \
      --directory="$disk/root" --network-namespace-path="/run/netns/$host" --capability=all \
      --console=read-only --resolv-conf=off --timezone=off --link-journal=no \
      --bind-ro="$cache/share:/lab" --bind="$disk/docker:/var/lib/docker" \
      --bind="$disk/containers:/var/lib/containers" --bind="$disk/containerd:/var/lib/containerd"
  ) </dev/null >"$disk/log" 2>&1 &
}

await_ssh() {
  for _ in $(seq 600); do
    if (on "$1" systemctl is-active --quiet ssh.service systemd-user-sessions.service) 2>/dev/null &&
      ssh -o BatchMode=yes -o ConnectTimeout=2 -o HostKeyAlias="$1" -o KexAlgorithms=curve25519-sha256 -F /dev/null \
        -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null "admin@$1" true 2>/dev/null; then
      return 0
    fi
    sleep 0.1
  done
  fail "$1 did not come up: $(cat "$disks/$1/log")"
}

up() {
  local wanted host
  for wanted in "$@"; do
    host=${wanted%%:*}
    check_name "$host"
    [[ $wanted == *:* ]] || wanted=$host:deb
    [ -d "$disks/$host" ] || make_disk "$host" "${wanted#*:}"
    power_on "$host"
  done
  for wanted in "$@"; do await_ssh "${wanted%%:*}"; done
}

cut_power() {
  [ -d "$cgroups/$1" ] || return 0
  ip link set "$1" down
  echo 1 >"$cgroups/$1/cgroup.kill"
  for _ in $(seq 600); do
    ! find "$cgroups/$1" -depth -type d -delete 2>/dev/null || return 0
    sleep 0.05
  done
  fail "$1 did not power off"
}

# Destroys a host. The next `up` makes a new machine at the same address, with a different host key.
wipe() {
  cut_power "$1"
  [ -d "$disks/$1" ] || return 0
  umount --lazy "$disks/$1/root"
  rm -rf --one-file-system "${disks:?}/$1"
  ip link delete "$1"
  ip netns delete "$1"
  sed -i "/^$1,/d" "$home/.ssh/known_hosts"
}

cut_all() {
  for n in $(seq 9); do cut_power "h$n"; done
  rmdir "$cgroups" 2>/dev/null || true
}

on() {
  local host=$1 pid
  shift
  check_name "$host"
  read -r pid 2>/dev/null <"$cgroups/$host/payload/init.scope/cgroup.procs" || fail "$host is off"
  # Join the host's cgroup, so that a power cut kills this command too.
  [ -d "$cgroups/$host/payload/lab" ] || mkdir -p "$cgroups/$host/payload/lab"
  echo $BASHPID >"$cgroups/$host/payload/lab/cgroup.procs"
  exec nsenter --target "$pid" --all --root --wd env -i HOME=/root \
    PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

export HOME=$home PATH=$here/../../target/debug:$disks/newest-etcd:$PATH
unset SSH_AUTH_SOCK http_proxy https_proxy HTTP_PROXY HTTPS_PROXY

command=$1
shift
case $command in
  init) init ;;
  up) up "$@" ;;
  run) exec "$@" ;;
  on) on "$@" ;;
  near) check_name "${1:-}"; exec nsenter --net="/run/netns/$1" "${@:2}" ;;
  cut) check_name "${1:-}"; cut_power "$1" ;;
  wipe) check_name "${1:-}"; wipe "$1" ;;
  cut-all) cut_all ;;
esac
