#!/bin/sh
# Installs the binaries that upload_binary.sh has staged, without replacing any that exist. It emits nothing.
# Arguments: the folder to install in, and the series or exact version that etcd must have.

folder=$1 series=$2
staging=$folder/.scaleup-programs
trap 'rm -rf "$staging"' EXIT

if [ -e "$staging/archive" ]; then
  find "$staging" -mindepth 1 ! -name archive -delete
  tar --extract --no-same-owner --file "$staging/archive" --directory "$staging"
fi
staged() { find "$staging" -type f -name "$1" | head -n 1; }

server=$(staged etcd)
[ -n "$server" ] || fail "the archive holds no program named etcd"
chmod 755 "$server"
version=$(version_of "$server")
[ -n "$version" ] || fail "the etcd binary doesn't run on this host, which is $(uname -m)"
[ "${version%.*}" = "$series" ] || [ "$version" = "$series" ] ||
  fail "the binary is etcd $version, but $series is needed"

# etcd is installed last, because its presence shows that the install is complete.
for name in etcdutl etcdctl etcd; do
  file=$(staged "$name")
  if [ -z "$file" ] || [ -e "$folder/$name" ]; then continue; fi
  chmod 755 "$file"
  persist "$file"
  mv "$file" "$folder/$name"
  label_file "$folder/$name"
done
persist "$folder"
is_program "$folder/etcd" || fail "$folder/etcd is in the way, and is not a program"
