#!/bin/sh
# Runs inside the new image.
set -eu

: >/etc/machine-id
rm -f /etc/resolv.conf /etc/ssh/ssh_host_* /etc/apt/sources.list /usr/sbin/policy-rc.d
: >/etc/resolv.conf

systemctl mask console-getty.service apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer \
  e2scrub_all.timer e2scrub_reap.service fstrim.timer systemd-tmpfiles-clean.timer
systemctl disable docker.service docker.socket containerd.service docker-registry.service \
  podman.service podman.socket podman-restart.service podman-auto-update.service \
  podman-auto-update.timer firewalld.service ufw.service patroni.service postgresql.service sysstat.service
pg_dropcluster 15 main || true

mkdir -p /etc/docker /etc/containers/registries.conf.d /etc/yum.repos.d /etc/dnf/vars
echo '{"iptables":false,"bridge":"none","insecure-registries":["10.77.0.0/24"]}' >/etc/docker/daemon.json
printf '[containers]\npids_limit=0\ndefault_ulimits=[]\n[engine]\nruntime="runc"\n' >/etc/containers/containers.conf

echo 'deb [trusted=yes] file:/lab/apt ./' >/etc/apt/sources.list
printf '[lab]\nname=lab\nbaseurl=file:///lab/rpm\ngpgcheck=0\n' >/etc/yum.repos.d/lab.repo
echo 9 >/etc/dnf/vars/releasever

useradd --create-home --shell /bin/bash --password '*' admin
echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin
