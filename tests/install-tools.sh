#!/usr/bin/env bash
# Installs whatever this Debian machine lacks for the build, the lab and the linters. Arguments: any extra packages.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(
  ca-certificates gcc libc6-dev shellcheck
  mmdebstrap debian-archive-keyring dpkg-dev rpm createrepo-c
  systemd-container iproute2 nftables openssh-client openssl curl bsdutils procps strace zip zstd
  ansible-core "$@"
)
rust_needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

updated=false
update_once() { $updated || { as_root apt-get update -qq && updated=true; }; }

install() {
  echo "Installing $*" >&2
  update_once
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

has_rust() {
  local version
  version=$(rustc --version 2>/dev/null | cut -d ' ' -f 2) && dpkg --compare-versions "$version" ge "$rust_needed"
}

offers_rust() {
  local version
  version=$(apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9].*\)/\1/p')
  [ -n "$version" ] && dpkg --compare-versions "$version" ge "$rust_needed"
}

install_rust() {
  update_once
  if ! command -v rustup >/dev/null; then
    # Debian stable ships a current Rust in the packages whose names contain "web".
    if offers_rust rustc-web; then install rustc-web cargo-web rustfmt-web rust-web-clippy && return; fi
    if offers_rust rustc; then install rustc cargo rustfmt rust-clippy && return; fi
    install rustup
  fi
  rustup toolchain install stable --component clippy,rustfmt
  rustup override set stable
}

if ! command -v apt-get >/dev/null; then
  echo "The lab is made from Debian's packages, so it needs Debian or a derivative." >&2
  exit 1
fi

missing=()
for package in "${packages[@]}"; do
  [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
[ ${#missing[@]} = 0 ] || install "${missing[@]}"

has_rust || install_rust
if command -v rustup >/dev/null && ! { cargo clippy --version && cargo fmt --version; } >/dev/null 2>&1; then
  rustup component add clippy rustfmt
fi
