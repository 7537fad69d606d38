# A real etcd binary, laid out as the RHEL family's package lays it out.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w1.gzdio

Name: etcd
Version: %{etcd_version}
Release: 1.lab
Summary: etcd for the scaleup lab
License: Apache-2.0
AutoReqProv: no
# A lab host's rpm database is empty.
Provides: /bin/sh

%description
etcd for the scaleup lab.

%install
install -D -t %{buildroot}/usr/bin %{etcd_bin}/*
mkdir -p %{buildroot}/etc/etcd %{buildroot}/usr/lib/systemd/system %{buildroot}/var/lib/etcd
cat >%{buildroot}/etc/etcd/etcd.conf <<'END'
ETCD_NAME="default"
ETCD_DATA_DIR="/var/lib/etcd/default.etcd"
#ETCD_LISTEN_PEER_URLS="http://localhost:2380"
ETCD_LISTEN_CLIENT_URLS="http://localhost:2379"
ETCD_ADVERTISE_CLIENT_URLS="http://localhost:2379"
END
cat >%{buildroot}/usr/lib/systemd/system/etcd.service <<'END'
[Unit]
Description=etcd
After=network.target

[Service]
Type=notify
User=etcd
WorkingDirectory=/var/lib/etcd/
EnvironmentFile=-/etc/etcd/etcd.conf
%if %{old_unit}
ExecStart=/bin/bash -c "GOMAXPROCS=$(nproc) /usr/bin/etcd --name=\"${ETCD_NAME}\" --data-dir=\"${ETCD_DATA_DIR}\" --listen-client-urls=\"${ETCD_LISTEN_CLIENT_URLS}\""
%else
ExecStart=/usr/bin/etcd
%endif
Restart=on-failure

[Install]
WantedBy=multi-user.target
END

%pre
getent passwd etcd >/dev/null || useradd --system --user-group --home-dir /var/lib/etcd etcd

%post
systemctl daemon-reload

%files
/usr/bin/etcd*
/usr/lib/systemd/system/etcd.service
%dir /etc/etcd
%config(noreplace) /etc/etcd/etcd.conf
%dir %attr(-,etcd,etcd) /var/lib/etcd
