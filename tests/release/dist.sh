#!/usr/bin/env bash
# Packs the release build into target/dist, as an archive and a .deb, each with man pages and completions.
set -euo pipefail
cd "$(dirname "$0")/../.."
umask 022

scaleup=$PWD/target/release/scaleup dist=$PWD/target/dist
version=$("$scaleup" --version | cut -d ' ' -f 2)
name=scaleup-$version-$(uname -m)-linux
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$dist"
mkdir -p "$dist"

# The archive holds one folder, which is laid out like an install prefix such as /usr/local.
prefix=$work/$name
docs=$prefix/share/doc/scaleup
install -D "$scaleup" "$prefix/bin/scaleup"
"$scaleup" manual --dest-dir "$prefix/share/man/man1" >/dev/null
gzip -9n "$prefix"/share/man/man1/*
for place in bash:bash-completion/completions/scaleup zsh:zsh/site-functions/_scaleup fish:fish/vendor_completions.d/scaleup.fish; do
  "$scaleup" completions "${place%%:*}" | install -D -m 644 /dev/stdin "$prefix/share/${place#*:}"
done
mkdir -p "$docs"
cp -r README.md LICENSE docs inventories playbooks templates "$docs/"
tests/release/licences.sh --texts >"$docs/THIRD-PARTY-LICENSES"
tar -C "$work" --owner=0 --group=0 --sort=name -czf "$dist/$name.tar.gz" "$name"

root=$work/deb
mkdir -p "$root/DEBIAN" "$work/debian"
cp -r "$prefix" "$root/usr"
mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
mv "$root"/usr/share/doc/scaleup/{LICENSE,copyright}
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$root/usr/bin/scaleup" | sed 's/^shlibs:Depends=//')
cat >"$root/DEBIAN/control" <<END
Package: scaleup
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEB_MAINTAINER:-The scaleup maintainers}
Installed-Size: $(du -sk "$root/usr" | cut -f 1)
Depends: $libraries
Recommends: openssh-client
Section: admin
Priority: optional
Description: $(sed -n 's/^description = "\(.*\)"/\1/p' Cargo.toml)
END
dpkg-deb --root-owner-group -Zxz --build "$root" "$dist" >/dev/null

cd "$dist"
sha256sum ./*.deb ./*.tar.gz | tee SHA256SUMS
