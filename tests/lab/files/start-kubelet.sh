#!/usr/bin/env bash
# Runs on a lab host. Starts containerd and a kubelet with no API server, and loads etcd's images.
# Arguments: the static pod folder, a comma-separated list of etcd versions, and `shell` if the images should have a
# shell.
# If the list contains `kube-apiserver`, that program's image is loaded too, under the name that kubeadm gives it.
set -euo pipefail

manifests=$1 versions=$2
work=$(mktemp -d)
cd "$work"

# Builds an image, and imports it into containerd. Arguments: its name, its entry point in JSON, then its layers.
load_image() {
  local name=$1 entry_point=$2 digests layers
  shift 2
  digests=$(sha256sum "$@" | sed 's/ .*//; s/.*/"sha256:&"/' | paste -sd ,)
  layers=$(printf '"%s"\n' "$@" | paste -sd ,)
  printf '{"architecture":"%s","os":"linux","rootfs":{"type":"layers","diff_ids":[%s]},"config":{"Entrypoint":%s,"Env":["PATH=/usr/local/bin:/bin"]}}' \
    "$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')" "$digests" "$entry_point" >config.json
  printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":[%s]}]' "$name" "$layers" >manifest.json
  tar -ch manifest.json config.json "$@" | ctr --namespace k8s.io images import - >/dev/null
}

cat >/etc/containerd/config.toml <<'END'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "registry.example.com/pause:1"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true
END
systemctl enable --quiet --now containerd

# perl serves as the pause program, because it can handle SIGTERM, and so exits even when it runs as PID 1.
mkdir -p root/bin
for program in sh perl; do
  cp "$(command -v $program)" root/bin/
  for library in $(ldd "root/bin/$program" | grep -o '/[^ ]*'); do install -D "$library" "root$library"; done
done
tar -C root -cf shell.tar .
# shellcheck disable=SC2016
load_image registry.example.com/pause:1 '["perl","-e","$SIG{TERM}=sub{exit};sleep"]' shell.tar
for version in ${versions//,/ }; do
  if [ "$version" = kube-apiserver ]; then
    tar -C /lab/kubernetes -cf api.tar --transform 's|^|bin/|' kube-apiserver
    load_image "registry.example.com/kube-apiserver:$(/lab/kubernetes/kubeadm version -o short)" null shell.tar api.tar
    continue
  fi
  ln -sf "/lab/images/$version.tar" etcd.tar
  load_image "registry.example.com/etcd:v$version" null etcd.tar ${3:+shell.tar}
done

mkdir -p "$manifests" /var/lib/kubelet
cat >/var/lib/kubelet/config.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: $manifests
enableServer: false
healthzPort: 0
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
localStorageCapacityIsolation: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
featureGates: {KubeletInUserNamespace: true}
END
# The kubelet would change these sysctls in the real machine's kernel, so plain files are mounted over them.
cat >/usr/local/bin/shield-kernel <<'END'
#!/bin/sh
ln -sf /dev/null /dev/kmsg
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1 vm/panic_on_oom=0 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  # This runs at each start of the kubelet, so skip a setting that is already mounted.
  ! grep -q " /proc/sys/${setting%=*} " /proc/self/mountinfo || continue
  file=$(mktemp -p /run) && echo "${setting#*=}" >"$file" && mount --bind "$file" "/proc/sys/${setting%=*}"
done
END
chmod +x /usr/local/bin/shield-kernel
cat >/etc/systemd/system/kubelet.service <<END
[Unit]
After=containerd.service
[Service]
ExecStartPre=/usr/local/bin/shield-kernel
ExecStart=/lab/kubernetes/kubelet --config /var/lib/kubelet/config.yaml --node-ip $(getent hosts "$(uname -n)" | cut -d ' ' -f 1)
[Install]
WantedBy=multi-user.target
END
systemctl enable --quiet --now kubelet
rm -r "$work"
