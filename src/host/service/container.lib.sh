#!/bin/sh
# A library for scripts that deal with a container that no systemd unit runs. The functions take such a container as
# docker:NAME or podman:NAME.

podman_drop_in=/etc/systemd/system/podman-restart.service.d/zz-scaleup.conf
# This file lists the IDs of the containers that podman must not start at boot.
podman_disabled=${podman_drop_in%/*}/scaleup-disabled-containers

# This looks for the process, because a docker command would start a stopped daemon, and its containers with it.
docker_is_up() { grep -qsx dockerd /proc/[0-9]*/comm; }

docker_store() {
  store=$(sed -En 's/.*"(data-root|graph)" *: *"([^"]*)".*/\2/p' /etc/docker/daemon.json 2>/dev/null) || true
  [ -n "$store" ] || store=$(sed -En 's/^[^#]*--(data-root|graph)[= ]([^ "]*).*/\2/p' /etc/default/docker /etc/sysconfig/docker \
    /etc/systemd/system/docker.service /etc/systemd/system/docker.service.d/*.conf 2>/dev/null | tail -n 1)
  echo "${store:-/var/lib/docker}"
}

podman_store() {
  store=$(sed -En 's/^ *graphroot *= *"([^"]*)".*/\1/p' /etc/containers/storage.conf 2>/dev/null) || true
  echo "${store:-/var/lib/containers/storage}"
}

describe_docker_containers() {
  store=$(docker_store)
  emit engine_store "$store"
  for file in "$store"/volumes/*/opts.json; do
    ! grep -qs '"MountDevice":"[^"]' "$file" || emit on_demand_volume "docker:$(basename "${file%/*}")"
  done
  if docker_is_up && listed=$(timeout 8 docker ps --all --no-trunc --format '{{.ID}} {{.Names}} {{.Image}} {{.Command}}'); then
    ids=$(printf '%s\n' "$listed" | awk '/etcd/ && $2 !~ /^k8s_/ { print $1 }')
    # shellcheck disable=SC2086
    if [ -z "$ids" ] || described=$(timeout 8 docker inspect --type container $ids); then
      [ -z "$ids" ] || emit containers:docker "$described"
      return 0
    fi
  fi
  for file in "$store"/containers/*/config.v2.json; do
    if ! grep -qs etcd "$file" || [ ! -f "${file%/*}/hostconfig.json" ]; then continue; fi
    emit containers:docker "[$(sed 's/} *$//' "$file"), \"HostConfig\": $(cat "${file%/*}/hostconfig.json")}]"
  done
  docker_is_up || emit engine_is_down:docker
}

# Every podman command writes to podman's store, so podman is run only for containers that may be members.
describe_podman_containers() {
  store=$(podman_store) found=''
  emit engine_store "$store"
  for file in "$store"/*-containers/*/userdata/config.json; do
    if ! grep -qs etcd "$file" || grep -qsE 'autoremove": *"TRUE|"io.kubernetes.pod.uid"' "$file"; then continue; fi
    id=$(basename "${file%/*/*}")
    if described=$(timeout 8 podman inspect --type container "$id"); then
      emit containers:podman "$described"
      found=true
    elif [ -f "$file" ]; then
      emit unread_container "podman:$id"
    fi
  done
  [ -n "$found" ] || return 0
  emit_file disabled_containers "$podman_disabled"
  timeout 8 podman volume ls --format '{{.Name}} {{index .Options "device"}}' | while read -r name device; do
    [ -z "$device" ] || emit on_demand_volume "podman:$name"
  done
}

# Prints a property of a container. Arguments: the container, and a Go template for `inspect --format`.
container_property() { "${1%%:*}" inspect --type container --format "$2" "${1#*:}"; }

# Prints a container's state in the format of `systemctl show`.
container_state() {
  case $1 in docker:*) docker_is_up || { echo ActiveState=inactive && return; } ;; esac
  state=$(container_property "$1" '{{.Id}} {{.State.Status}} {{.State.Pid}} {{.HostConfig.RestartPolicy.Name}}') ||
    fail "can't inspect the container $1"
  # shellcheck disable=SC2086
  set -- $state
  case $2 in
    running | paused | stopping) printf 'ActiveState=active\nMainPID=%s\n' "$3" ;;
    restarting) printf 'ActiveState=activating\nSubState=auto-restart\n' ;;
    *) echo ActiveState=inactive ;;
  esac
  case ${4-} in always | unless-stopped) grep -qsFx "$1" "$podman_disabled" || echo UnitFileState=enabled ;; esac
}

# Arguments: the container, and start, stop, enable or disable.
control_container() {
  engine=${1%%:*} name=${1#*:}
  [ "$engine" != docker ] || docker_is_up || systemctl start docker.service
  case $2 in
    start)
      # After a crash, `start` would wait for the engine's restart delay, and `restart` doesn't.
      case $(container_property "$1" '{{.State.Status}}') in restarting) verb=restart ;; *) verb=start ;; esac
      "$engine" "$verb" "$name"
      ;;
    stop) stop_container "$1" ;;
    enable) enable_container "$1" ;;
    disable) disable_container "$1" ;;
  esac >/dev/null </dev/null
}

# Stops a container, and checks that it stays stopped. A removed member exits by itself, and if `stop` arrives between
# that exit and the automatic restart, podman restarts the container anyway.
stop_container() {
  tries=0
  while [ $((tries += 1)) -le 30 ]; do
    "${1%%:*}" stop -t 10 "${1#*:}" || true
    stopped=$(container_property "$1" '{{.State.Status}} {{.State.StartedAt}}')
    case $stopped in exited* | created* | configured* | dead*) ;; *) continue ;; esac
    case $1 in docker:*) return 0 ;; esac
    sleep 1
    [ "$(container_property "$1" '{{.State.Status}} {{.State.StartedAt}}')" != "$stopped" ] || return 0
  done
  fail "the container $1 does not stay stopped"
}

has_restart_policy() {
  case $(container_property "$1" '{{.HostConfig.RestartPolicy.Name}}') in '' | no) return 1 ;; esac
}

# Before 5.1, podman can't change a container's restart policy.
can_set_policy() { "${1%%:*}" update --help 2>/dev/null | grep -q -- --restart; }

enable_container() {
  id=$(container_property "$1" '{{.Id}}')
  if grep -qsFx "$id" "$podman_disabled"; then
    sed -i "/^$id\$/d" "$podman_disabled"
    [ -s "$podman_disabled" ] || { rm -f "$podman_drop_in" "$podman_disabled" && systemctl daemon-reload; }
  elif can_set_policy "$1" && ! container_state "$1" | grep -qx UnitFileState=enabled; then
    "${1%%:*}" update --restart always "${1#*:}"
  fi
}

disable_container() {
  has_restart_policy "$1" || return 0
  if can_set_policy "$1"; then
    "${1%%:*}" update --restart no "${1#*:}"
    return
  fi
  case $1 in docker:*) fail "this docker can't change the restart policy of ${1#*:}" ;; esac
  id=$(container_property "$1" '{{.Id}}')
  mkdir -p "${podman_drop_in%/*}"
  grep -qsFx "$id" "$podman_disabled" || echo "$id" >>"$podman_disabled"
  cat >"$podman_drop_in.scaleup" <<END
# Written by scaleup. This starts the same containers as before, except the etcd members that scaleup has stopped.
[Service]
ExecStart=
ExecStart=/bin/sh -c 'podman ps --all --quiet --no-trunc --filter restart-policy=always | grep -vFxf $podman_disabled | xargs -r podman start'
END
  mv -f "$podman_drop_in.scaleup" "$podman_drop_in"
  label_file "$podman_drop_in"
  flush "$podman_drop_in"
  systemctl daemon-reload
}

# Prints a container's output. Arguments: the container, then options for the engine's `logs` command.
container_log() {
  engine=${1%%:*} name=${1#*:}
  shift
  [ "$engine" != docker ] || docker_is_up || return 0
  timeout 15 "$engine" logs "$@" "$name" 2>&1 | tr -d '\000'
}
