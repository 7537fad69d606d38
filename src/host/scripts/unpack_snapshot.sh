#!/bin/sh
# Turns FOLDER/snapshot.db into FOLDER/data, with the restore tool that came with this host's etcd.
# Arguments: FOLDER, the container engine and image (empty for a package), the revision bump, then the tool's flags.

folder=$1 engine=$2 image=$3 bump=$4
shift 4

run_tool() {
  if [ -z "$engine" ]; then
    env -i PATH="/usr/bin:$PATH" ETCDCTL_API=3 ETCD_UNSUPPORTED_ARCH=arm64 "$tool" "$@"
  else
    "$engine" run --rm --network host --security-opt label=disable --user 0:0 --env ETCDCTL_API=3 \
      --volume "$folder:$folder" --entrypoint "$tool" "$image" "$@"
  fi </dev/null
}

trap 'rm -f "$folder/snapshot.db"' EXIT
for tool in etcdutl etcdctl ''; do
  [ -n "$tool" ] || fail "${image:-this host} has neither etcdutl nor etcdctl"
  ! help=$(run_tool snapshot restore --help 2>&1) || break
done
case $help in
  *--bump-revision*)
    set -- "$@" --bump-revision "$bump" --mark-compacted
    emit bumped
    ;;
esac
run_tool snapshot restore "$folder/snapshot.db" --data-dir "$folder/data" "$@" >&2
flush "$folder"
