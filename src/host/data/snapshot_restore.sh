#!/bin/sh
# Turns FOLDER/snapshot.db into FOLDER/data, with the restore tool that came with this host's etcd.
# Arguments: FOLDER, the container engine and image (empty for no container), the folder of etcd's program, etcd's
# series, the revision bump, then the tool's flags.

folder=$1 engine=$2 image=$3 programs=$4 series=$5 bump=$6
shift 6

# A static pod has no engine of its own.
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
    # With a share of the CPU it would need a cgroup controller. An older ctr has no such option.
    # shellcheck disable=SC2046
    ctr --namespace k8s.io run --rm --net-host --cgroup '' $(ctr run --help | grep -om 1 -- --cpu-shares | sed 's/$/=0/') \
      --env ETCDCTL_API=3 --mount "type=bind,src=$folder,dst=$folder,options=rbind:rw" "$image" "scaleup-restore-$$" "$tool" "$@"
  else
    "$engine" run --rm --network host --security-opt label=disable --user 0:0 --env ETCDCTL_API=3 \
      --volume "$folder:$folder" --entrypoint "$tool" "$image" "$@"
  fi </dev/null
}

trap 'rm -f "$folder/snapshot.db"' EXIT
# From 3.6 etcdctl can't restore, and answers with the help of `snapshot`.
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
