#!/bin/sh
# Emits the `versions` of etcd that the package manager offers. Argument: apt-get, dnf or yum.
# Any package lists that must be fetched go to a temporary folder, so the host is not changed.

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"

if [ "$1" = apt-get ]; then
  set -- -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=
  if [ -z "$(apt-cache "$@" madison etcd-server 2>/dev/null)" ]; then
    mkdir "$scratch/partial"
    set -- "$@" -o "Dir::State::Lists=$scratch" -o APT::Update::Post-Invoke= -o APT::Update::Post-Invoke-Success=
    apt-get "$@" update -qq >&2 </dev/null || true
  fi
  emit versions "$(apt-cache "$@" madison etcd-server | awk '{ print $3 }')"
else
  emit versions "$("$1" -q "--setopt=cachedir=$scratch" "--setopt=logdir=$scratch" "--setopt=persistdir=$scratch" \
    list --showduplicates etcd 2>/dev/null </dev/null | awk '/^etcd\./ { print $2 }')"
fi
