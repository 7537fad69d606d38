#!/bin/sh
# A library for scripts that install etcd's package.

# Installs packages of one etcd version. Arguments: the version, an option for apt-get, then the packages.
# The first package must be available in that version. The others are skipped if they are not.
apt_install() {
  release=$1 option=$2 packages=''
  shift 2
  for package; do
    exact=$(apt-cache madison "$package" | awk -v v="$release" \
      '{ u = $3; sub(/^[0-9]+:/, "", u); sub(/[-+~].*/, "", u); if (u == v) { print $3; exit } }')
    if [ -n "$exact" ]; then packages="$packages $package=$exact"; fi
  done
  case $packages in *"$1"*) ;; *) return 1 ;; esac
  # shellcheck disable=SC2086
  DEBIAN_FRONTEND=noninteractive apt-get install -y -q --no-install-recommends --allow-downgrades "$option" \
    -o DPkg::Lock::Timeout=120 -o Dpkg::Options::=--force-confold $packages
}

# Installs or downloads etcd with any package manager. Arguments: the package manager, then those of apt_install.
fetch_packages() {
  if [ "$1" = apt-get ]; then
    shift
    apt_install "$@" || { apt-get update -q; apt_install "$@"; }
  else
    "$1" install -y "$3" "etcd-$2"
  fi
}

# Fails, and lists the versions that are available. Arguments: the package manager, and the output of its failed
# command.
fail_with_offer() {
  printf '%s\n' "$2" | tail -n 4 >&2
  if [ "$1" = apt-get ]; then
    offer=$(apt-cache madison etcd-server | awk '{ print $3 }')
  else
    offer=$("$1" -q list --showduplicates etcd 2>/dev/null | awk '/^etcd/ { print $2 }')
  fi
  fail "available versions: $(echo "$offer" | sort -u | xargs)"
}

# Installs etcd with its unit masked, because Debian's package would start etcd, possibly as a new cluster of one.
# Arguments: the package manager and the version.
install_unstarted() {
  systemctl mask --quiet --runtime etcd.service
  # A power cut may have left the package half installed.
  [ "$1" != apt-get ] || dpkg --force-confold --configure etcd-server >/dev/null 2>&1 </dev/null || true
  status=0
  log=$(fetch_packages "$1" "$2" -y etcd-server etcd-client 2>&1 </dev/null) || status=$?
  # `yum install` never downgrades a package.
  [ "$1" != yum ] || [ "$(package_version)" = "$2" ] || ! yum downgrade -y "etcd-$2" >&2 </dev/null || status=0
  systemctl unmask --quiet --runtime etcd.service
  [ "$status" = 0 ] || fail_with_offer "$1" "$log"
}
