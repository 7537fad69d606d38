#!/bin/sh
# Arguments: the package manager, the etcd version, and `true` for only the tool that restores snapshots.

manager=$1 version=$2 needs_tool=$3

apt_install() {
  packages=''
  for package; do
    exact=$(apt-cache madison "$package" | awk -v v="$version" \
      '{ u = $3; sub(/^[0-9]+:/, "", u); sub(/[-+~].*/, "", u); if (u == v) { print $3; exit } }')
    if [ -n "$exact" ]; then packages="$packages $package=$exact"; fi
  done
  case $packages in *"$1"*) ;; *) return 1 ;; esac
  # shellcheck disable=SC2086
  DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends \
    -o DPkg::Lock::Timeout=120 -o Dpkg::Options::=--force-confold $packages
}

install_etcd() {
  if [ "$manager" = apt-get ]; then
    apt_install "$@" || { apt-get update -q; apt_install "$@"; }
  else
    "$manager" install -y "etcd-$version"
  fi
}

versions_on_offer() {
  if [ "$manager" = apt-get ]; then
    apt-cache madison etcd-server | awk '{ print $3 }'
  else
    "$manager" -q list --showduplicates etcd 2>/dev/null | awk '/^etcd/ { print $2 }'
  fi
}

if [ "$needs_tool" = true ]; then
  # Debian alone packs it apart.
  if [ "$manager" = apt-get ] && ! has etcdutl && ! has etcdctl; then
    install_etcd etcd-client >&2 </dev/null || fail "a restore needs etcd-client $version, which is not on offer"
    emit changed
  fi
elif [ -z "$(package_version)" ]; then
  # Debian's package would start a cluster of its own, now and at the next boot.
  systemctl mask --quiet --runtime etcd.service
  status=0
  log=$(install_etcd etcd-server etcd-client 2>&1 </dev/null) || status=$?
  systemctl unmask --quiet --runtime etcd.service
  if [ "$status" != 0 ]; then
    printf '%s\n' "$log" | tail -n 4 >&2
    fail "versions on offer: $(versions_on_offer | sort -u | xargs)"
  fi
  systemctl disable --quiet etcd.service
  emit changed
fi
