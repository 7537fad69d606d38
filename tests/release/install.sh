#!/usr/bin/env bash
# Grows a lab cluster with scaleup as installed by cargo, from the archive and from the .deb. The checkout is hidden
# meanwhile, so that scaleup can't depend on it. Argument: the --root that was given to `cargo install`.
set -euo pipefail

checkout=$(readlink -f "$(dirname "$0")/../..")
lab=$checkout/tests/lab/lab
work=$(mktemp -d)
export SCALEUP_LAB=$work/lab
trap '"$lab" down; rm -rf "$work"' EXIT
cp -r "$1" "$work/cargo"
cd "$work"
(cd "$checkout/target/dist" && sha256sum --quiet --check SHA256SUMS)

mkdir archive
tar -C archive --strip-components 1 -xf "$checkout"/target/dist/*.tar.gz
# The .deb is installed into an empty root, which has no libc, so dpkg must ignore its dependencies. The simulated
# install checks that this machine could satisfy them.
apt-get install --simulate -qq "$checkout"/target/dist/*.deb >/dev/null
mkdir -p deb/var/lib/dpkg
dpkg --root="$work/deb" --log=/dev/null --force-depends --install "$checkout"/target/dist/*.deb >dpkg.log 2>&1 ||
  { cat dpkg.log && exit 1; }

for prefix in archive deb/usr; do
  man --manpath "$prefix/share/man" scaleup | grep -F -- --dry-run >/dev/null
  man --manpath "$prefix/share/man" scaleup-recover | grep -F -- --from-snapshot >/dev/null
  man --manpath "$prefix/share/man" scaleup | grep -x ' *2  Bad usage or input' >/dev/null
  # shellcheck disable=SC2016
  offered=$(bash -c '. "$1"; COMP_WORDS=(scaleup reco) COMP_CWORD=1; _scaleup scaleup reco scaleup; echo "${COMPREPLY[*]}"' \
    - "$prefix/share/bash-completion/completions/scaleup")
  [ "$offered" = recover ]
  grep -qx '#compdef scaleup' "$prefix"/share/zsh/*/_scaleup
  grep -q 'complete -c scaleup' "$prefix/share/fish/vendor_completions.d/scaleup.fish"
  grep -A 4 '^======== russh ' "$prefix/share/doc/scaleup/THIRD-PARTY-LICENSES" | grep -F 'Apache License' >/dev/null
done

installed() {
  # shellcheck disable=SC2016
  "$lab" run unshare --mount sh -ec 'mount -t tmpfs hidden "$1"; shift; exec "$@"' - "$checkout" "$work/$prefix/bin/scaleup" "$@"
}

printf '%s\n' '[etcd]' h1 '[new_etcd]' h2 h3 >hosts
for prefix in cargo archive deb/usr; do
  "$lab" up h1 h2 h3
  "$lab" on h1 sh -c 'apt-get update -qq && apt-get install -y -qq "etcd-server=3.5.16*"' >/dev/null 2>&1
  "$lab" near h1 etcdctl put installed "$prefix" >/dev/null
  installed --inventory hosts --yes
  installed --inventory hosts client-cert judge --dest-dir "$prefix/pki" >/dev/null
  etcdctl=("$lab" run etcdctl --endpoints https://10.77.0.13:2379
    --cacert "$prefix/pki/ca.crt" --cert "$prefix/pki/judge.crt" --key "$prefix/pki/judge.key")
  [ "$("${etcdctl[@]}" get installed --print-value-only)" = "$prefix" ]
  [ "$("${etcdctl[@]}" member list | grep -c ', started, .*, false$')" = 3 ]
  "$lab" down
  echo "install test ${prefix%/*}: ok"
done
