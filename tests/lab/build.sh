#!/usr/bin/env bash
# Builds what lab hosts are made of, once, into the cache:
#   image/        the root file system
#   share/bin     etcd and its tools, a folder for each version
#   share/apt     Debian's own etcd packages, and the same around each etcd that is built here, as a repository
#   share/rpm     an rpm around each etcd, as a repository
#   share/images  a container root file system for each etcd
#   share/kubernetes  the kubelet, kubeadm, kubectl and the control plane's programs
#   share/patroni     a current Patroni, which runs on the libraries that the image has for Debian's
#   share/openssh     a current OpenSSH
#   share/backup      SeaweedFS as an S3 server, and the stock age
#   share/uutils      uutils' coreutils, with the libraries that it needs
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
cache=${SCALEUP_LAB_CACHE:-/var/cache/scaleup-lab}
share=$cache/share
conda_versions=(3.2.21 3.3.15)
kubernetes_version=1.34.3
openssh_version=10.5p1
seaweedfs_version=4.18
age_version=1.3.1
patroni_version=4.1.6
image_packages=(
  systemd systemd-sysv dbus openssh-server sudo iproute2 nftables adduser procps
  podman runc docker.io docker-registry rpm dnf libfaketime
  firewalld ufw iptables socat netcat-openbsd curl tcsh fish acl psmisc sysstat
  dnsmasq-base patroni python3-etcd postgresql-15
)

say() { echo "lab: $*" >&2; }

quietly() {
  "$@" >"$scratch/log" 2>&1 || { tail -n 30 "$scratch/log" >&2; return 1; }
}

build_image() {
  local recipe
  recipe=$({ echo "${image_packages[*]}"; cat "$here/files/customize-image.sh"; } | sha256sum)
  [ "$(cat "$cache/image.recipe" 2>/dev/null)" != "$recipe" ] || return 0
  say "building the host image (a minute or two, once)"
  quietly mmdebstrap --variant=apt --include="${image_packages[*]}" bookworm "$scratch/image"
  quietly chroot "$scratch/image" sh <"$here/files/customize-image.sh"
  [ ! -e "$cache/image" ] || mv "$cache/image" "$scratch/old-image"
  mv "$scratch/image" "$cache/image"
  echo "$recipe" >"$cache/image.recipe"
}

# Copies a version's binaries into share/bin. Argument: a folder that holds etcd, etcdctl and, from 3.5, etcdutl.
keep_binaries() {
  local version
  version=$("$1/etcd" --version | sed -n 's/^etcd Version: //p')
  [ ! -d "$share/bin/$version" ] || return 0
  mkdir "$scratch/$version"
  cp "$1/etcd" "$1/etcdctl" "$scratch/$version/"
  [ ! -e "$1/etcdutl" ] || cp "$1/etcdutl" "$scratch/$version/"
  mv "$scratch/$version" "$share/bin/"
}

fetch_debian() {
  local suite=$1 root=$scratch/$1
  [ ! -e "$cache/$suite.fetched" ] || return 0
  say "fetching etcd from Debian $suite"
  quietly mmdebstrap --variant=extract --include=etcd-server,etcd-client \
    --extract-hook="cp \"\$1\"/var/cache/apt/archives/etcd-*.deb '$share/apt/'" "$suite" "$root"
  keep_binaries "$root/usr/bin"
  index_debs
  touch "$cache/$suite.fetched"
}

# Builds etcd from source. Argument: one of etcd/*.mod, which pins the versions of the server and its tools.
build_etcd() {
  local version tool programs
  version=$(sed -n 's|.*go.etcd.io/etcd/server/v3 v\([0-9.]*\)$|\1|p' "$1")
  programs=$scratch/built-$version
  [ ! -d "$share/bin/$version" ] || return 0
  say "building etcd $version"
  build() { CGO_ENABLED=0 quietly go -C "$here/etcd" build -modfile="$1" -trimpath -ldflags='-s -w' -o "$2" "$3"; }
  build "$1" "$programs/etcd" .
  for tool in etcdctl etcdutl; do build "$1" "$programs/$tool" "go.etcd.io/etcd/$tool/v3"; done
  repackage_deb etcd-server "$version" "$programs"
  repackage_deb etcd-client "$version" "$programs"
  index_debs
  keep_binaries "$programs"
}

# Repacks Debian's newest package of a name with other binaries. Arguments: the name, their version and their folder.
repackage_deb() {
  local root=$scratch/$1-$2 original program
  original=$(find "$share/apt" -name "$1_*.deb" ! -name '*lab*' | sort -V | tail -n 1)
  dpkg-deb --raw-extract "$original" "$root"
  for program in "$root"/usr/bin/*; do cp "$3/${program##*/}" "$program"; done
  sed -i "s/^Version: .*/Version: $2-1lab/" "$root/DEBIAN/control"
  rm "$root/DEBIAN/md5sums"
  quietly dpkg-deb -Znone --build "$root" "$share/apt/$1_$2-1lab.deb"
}

index_debs() { (cd "$share/apt" && dpkg-scanpackages --multiversion . >Packages 2>/dev/null); }

fetch_uutils() {
  [ ! -d "$share/uutils" ] || return 0
  say "fetching uutils from Debian trixie"
  quietly mmdebstrap --variant=extract --include=rust-coreutils trixie "$scratch/uutils-root"
  mkdir "$scratch/uutils"
  cp -a "$scratch"/uutils-root/usr/lib/*-linux-gnu/*.so* "$scratch/uutils-root/usr/bin/coreutils" "$scratch/uutils/"
  mv "$scratch/uutils" "$share/"
}

# Arguments: a package and its version, then any options for micromamba.
fetch_conda() {
  say "fetching $1 $2 from conda-forge"
  quietly micromamba create -y -p "$scratch/$1-$2" -c conda-forge "$1=$2" "${@:3}"
}

fetch_openssh() {
  [ ! -d "$share/openssh" ] || return 0
  fetch_conda openssh "$openssh_version" --relocate-prefix /lab/openssh
  mv "$scratch/openssh-$openssh_version" "$share/openssh"
}

fetch_backup_tools() {
  [ ! -d "$share/backup" ] || return 0
  fetch_conda seaweedfs "$seaweedfs_version" "age=$age_version"
  install -D -t "$scratch/backup" "$scratch/seaweedfs-$seaweedfs_version"/bin/{weed,age,age-keygen}
  mv "$scratch/backup" "$share/"
}

fetch_old_etcd() {
  [ ! -d "$share/bin/$1" ] || return 0
  fetch_conda etcd "$1"
  keep_binaries "$scratch/etcd-$1/bin"
}

fetch_kubernetes() {
  [ ! -d "$share/kubernetes" ] || return 0
  fetch_conda kubernetes-node "$kubernetes_version"
  install -D -t "$scratch/kubernetes" "$scratch/kubernetes-node-$kubernetes_version"/bin/{kubelet,kubeadm}
  fetch_conda kubernetes-server "$kubernetes_version"
  install -t "$scratch/kubernetes" "$scratch/kubernetes-server-$kubernetes_version"/bin/kube-{apiserver,scheduler,controller-manager}
  fetch_conda kubernetes-client "$kubernetes_version"
  install -t "$scratch/kubernetes" "$scratch/kubernetes-client-$kubernetes_version/bin/kubectl"
  mv "$scratch/kubernetes" "$share/"
}

fetch_patroni() {
  [ ! -d "$share/patroni" ] || return 0
  say "fetching Patroni $patroni_version from PyPI"
  quietly /usr/bin/python3 -m pip install --no-deps --target "$scratch/patroni" "patroni==$patroni_version"
  mv "$scratch/patroni" "$share/"
}

build_rpm() {
  local version=$1 old_unit=0
  [ ! -e "$share/rpm/etcd-$version.rpm" ] || return 0
  case $version in 3.[123].*) old_unit=1 ;; esac
  quietly rpmbuild -bb "$here/files/etcd.spec" --define "_topdir $scratch/rpm" \
    --define "etcd_version $version" --define "etcd_bin $share/bin/$version" \
    --define "old_unit $old_unit"
  mv "$scratch"/rpm/RPMS/*/etcd-"$version"-*.rpm "$share/rpm/etcd-$version.rpm"
  quietly createrepo_c "$share/rpm"
}

build_container() {
  local version=$1 root=$scratch/container-$1 library
  [ ! -e "$share/images/$version.tar" ] || return 0
  install -D -t "$root/usr/local/bin" "$share/bin/$version"/*
  for library in $(ldd "$root/usr/local/bin/etcd" 2>/dev/null | grep -o '/[^ ]*'); do
    install -D "$library" "$root$library"
  done
  # Kubernetes built its own image of 3.6 without etcdutl, so the lab has such an image too.
  case $version in 3.6.*) tar -C "$root" -cf "$share/images/$version-no-etcdutl.tar" --exclude=etcdutl . ;; esac
  tar -C "$root" -cf "$root.tar" .
  mv "$root.tar" "$share/images/$version.tar"
}

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
scratch=$(mktemp -d "$cache/scratch.XXXXXX")
chmod 755 "$scratch"
trap 'rm -rf --one-file-system "$scratch"' EXIT

# Rebuild share/ when this script or its inputs change, because an older build may lack something.
recipe=$(cat "$here/build.sh" "$here/files/etcd.spec" "$here"/etcd/* | sha256sum)
if [ "$(cat "$cache/share.recipe" 2>/dev/null)" != "$recipe" ]; then
  rm -rf --one-file-system "$share" "$cache"/*.fetched
  echo "$recipe" >"$cache/share.recipe"
fi
mkdir -p "$share"/{bin,apt,rpm,images}

build_image
fetch_debian bookworm
fetch_debian trixie
if [ "${1:-}" != --debian-only ]; then
  for pins in "$here"/etcd/3.*.mod; do build_etcd "$pins"; done
  for version in "${conda_versions[@]}"; do fetch_old_etcd "$version"; done
  fetch_kubernetes
  fetch_patroni
  fetch_openssh
  fetch_uutils
  fetch_backup_tools
fi
[ -z "${SCALEUP_LAB_BINARIES:-}" ] || keep_binaries "$SCALEUP_LAB_BINARIES"
for folder in "$share"/bin/*; do
  build_rpm "${folder##*/}"
  build_container "${folder##*/}"
done
