#!/usr/bin/env bash
# Installs into target/tools what the tests need: micromamba, Go and a current ansible-core, which Debian doesn't have,
# and Prometheus.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$PWD/target/tools
micromamba_release=https://github.com/mamba-org/micromamba-releases/releases/download/2.3.3-0
ansible_version=2.20
go_needed=$(sed -n 's/^go //p' tests/lab/etcd/go.mod)
export PATH=$tools/bin:$tools/go/bin:$PATH

install_micromamba() {
  local download=$tools/bin/micromamba.new
  echo "Installing micromamba" >&2
  curl -fsSL --create-dirs -o "$download" "$micromamba_release/micromamba-linux-64"
  echo "$(curl -fsSL "$micromamba_release/micromamba-linux-64.sha256" | cut -d ' ' -f 1)  $download" | sha256sum --check --quiet
  chmod +x "$download"
  mv "$download" "$tools/bin/micromamba"
}

# Arguments: a folder under target/tools, and a package.
install_from_conda() {
  echo "Installing $2" >&2
  micromamba create --yes --quiet --prefix "$tools/$1" --channel conda-forge "$2" >/dev/null
}

# Debian's package is only unpacked, since installing it would start a service. From Debian 13, promtool has its own.
unpack_prometheus() {
  local downloads package packages=(prometheus)
  echo "Unpacking Prometheus" >&2
  if [ "$(id -u)" = 0 ]; then apt-get update -qq; else sudo apt-get update -qq; fi
  ! apt-cache policy promtool | grep -q 'Candidate: [0-9]' || packages+=(promtool)
  downloads=$(mktemp -d)
  (cd "$downloads" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${packages[@]}")
  mkdir -p "$tools/bin"
  for package in "$downloads"/*.deb; do dpkg --extract "$package" "$tools/prometheus"; done
  rm -r "$downloads"
  ln -sf ../prometheus/usr/bin/{prometheus,promtool} "$tools/bin/"
}

has_go() {
  local version
  version=$(cd / && go env GOVERSION 2>/dev/null) && dpkg --compare-versions "${version#go}" ge "$go_needed"
}

command -v micromamba >/dev/null || install_micromamba
has_go || install_from_conda go "go-nocgo>=$go_needed"
[ -x "$tools/ansible/bin/ansible-inventory" ] || install_from_conda ansible "ansible-core=$ansible_version"
[ -x "$tools/bin/promtool" ] || unpack_prometheus
