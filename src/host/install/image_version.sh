#!/bin/sh
# Runs `etcd --version` in a container image, and emits the `version`.
# Arguments: the container engine or the kubelet's manifest folder, and the image.

case $1 in
  /*)
    # A kubelet pulls an image only for a pod, so this starts a temporary static pod.
    since=$(date +%s) name=scaleup-trial-$(date +%s%N)
    manifest=$1/scaleup-trial.json
    require_kubelet "$manifest"
    trap 'rm -f "$manifest"' EXIT
    cat >"${1%/*}/.$name" <<END
{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "$name", "namespace": "kube-system"},
 "spec": {"hostNetwork": true, "restartPolicy": "Never", "terminationGracePeriodSeconds": 0,
  "containers": [{"name": "trial", "image": "$2", "imagePullPolicy": "IfNotPresent", "command": ["etcd", "--version"],
   "env": [{"name": "ETCD_UNSUPPORTED_ARCH", "value": "arm64"}]}]}}
END
    mv -f "${1%/*}/.$name" "$manifest"
    label_file "$manifest"
    tries=0
    until said=$(grep -rhs 'etcd Version: ' /var/log/pods/*"$name"*); do
      if [ $((tries += 1)) -ge 3000 ] ||
        { [ $((tries % 10)) = 0 ] && kubelet_complaints "$since" | grep -qE 'ErrImage|RunContainerError'; }; then
        kubelet_complaints "$since" >&2
        fail "the kubelet has not run the image"
      fi
      sleep 0.2
    done
    ;;
  *)
    said=$("$1" run --rm --network host --security-opt label=disable --env ETCD_UNSUPPORTED_ARCH=arm64 \
      --entrypoint etcd -- "$2" --version </dev/null)
    ;;
esac
emit version "$(printf '%s\n' "$said" | sed -n 's/.*etcd Version: \([0-9.]*\).*/\1/p' | head -n 1)"
