#!/bin/sh
# Installs or downloads etcd's package, and emits `changed` if it did.
# Arguments: the package manager, the etcd version, and one of these actions:
#   install    Installs etcd without starting it, unless some version is already installed.
#   tool       Installs only the tool that restores snapshots.
#   download   Downloads the package without installing it.

manager=$1 version=$2

case $3 in
  tool)
    # Only Debian ships the tool in a separate package.
    if [ "$manager" = apt-get ] && ! has etcdutl && ! has etcdctl; then
      fetch_packages "$manager" "$version" -y etcd-client >&2 </dev/null ||
        fail "a restore needs etcd-client $version, which is not available"
      emit changed
    fi
    ;;
  download)
    if [ "$(package_version)" != "$version" ]; then
      option=--downloadonly
      [ "$manager" != apt-get ] || option=--download-only
      log=$(fetch_packages "$manager" "$version" "$option" etcd-server etcd-client 2>&1 </dev/null) ||
        fail_with_offer "$manager" "$log"
      emit changed
    fi
    ;;
  install)
    if [ -z "$(package_version)" ]; then
      install_unstarted "$manager" "$version"
      systemctl disable --quiet etcd.service
      emit changed
    fi
    ;;
esac
