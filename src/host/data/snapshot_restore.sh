#!/bin/sh
# Restores FOLDER/snapshot.db into FOLDER/data, with the etcdutl or etcdctl that came with this host's etcd.
# Arguments: FOLDER, the container engine and the image (empty if there is no container), the folder of etcd's binary,
# etcd's series, the amount to add to the revision, then the tool's flags.
# Emits `bumped` if the tool supports --bump-revision.

folder=$1 engine=$2 image=$3 programs=$4 series=$5 bump=$6
shift 6

# A static pod names no container engine, so use the first engine that has its image.
if [ -z "$engine" ] && [ -n "$image" ]; then
  for engine in ctr podman docker ''; do
    case $engine in
      '') fail "none of ctr, podman and docker has $image" ;;
      ctr) ! has ctr || ! ctr --namespace k8s.io images list --quiet 2>/dev/null | grep -qFx "$image" || break ;;
      *) ! has "$engine" || ! "$engine" inspect --type image -- "$image" >/dev/null 2>&1 || break ;;
    esac
  done
fi

run_tool() {
  if [ -z "$engine" ]; then
    env -i PATH="$programs:$PATH" ETCDCTL_API=3 ETCD_UNSUPPORTED_ARCH=arm64 "$tool" "$@"
  elif [ "$engine" = ctr ]; then
    # CPU shares are set to 0, because otherwise ctr needs a cgroup controller. An older ctr lacks that option.
    # shellcheck disable=SC2046
    ctr --namespace k8s.io run --rm --net-host --cgroup '' $(ctr run --help | grep -om 1 -- --cpu-shares | sed 's/$/=0/') \
      --env ETCDCTL_API=3 --mount "type=bind,src=$folder,dst=$folder,options=rbind:rw" "$image" "scaleup-restore-$$" "$tool" "$@"
  else
    "$engine" run --rm --network host --security-opt label=disable --user 0:0 --env ETCDCTL_API=3 \
      --volume "$folder:$folder" --entrypoint "$tool" "$image" "$@"
  fi </dev/null
}

trap 'rm -f "$folder/snapshot.db"' EXIT
# From 3.6, etcdctl can't restore, but still prints the help of `snapshot`. So this looks for --data-dir in the help.
can_restore() { tool=$1 && help=$(run_tool snapshot restore --help 2>&1) && echo "$help" | grep -q -- --data-dir; }

if ! can_restore etcdutl && ! can_restore etcdctl; then
  engine=''
  if [ -z "$image" ] || ! can_restore etcdutl || ! run_tool version | grep -qF "version: $series."; then
    fail "${image:-$programs} has no tool that restores snapshots, and the host has no etcdutl $series"
  fi
fi
case $help in
  *--bump-revision*)
    set -- "$@" --bump-revision "$bump" --mark-compacted
    emit bumped
    ;;
esac
run_tool snapshot restore "$folder/snapshot.db" --data-dir "$folder/data" "$@" >&2
flush "$folder"
