//! Sets up and checks the second cluster that kubespray runs for Kubernetes events.

use super::{Lab, ip};

pub fn events_endpoint(host: &str) -> String {
    format!("https://{}:2383", ip(host))
}

impl Lab {
    /// Starts an events cluster beside one that was seeded with `KUBESPRAY_HOST`. As in kubespray, it has its own ports,
    /// names, unit, config and data folder, and shares the program and the certificates.
    pub fn seed_kubespray_events(&self, hosts: &str) {
        self.on_each(
            hosts,
            r"sed -E '/^ETCDCTL/d; s/:2379/:2383/g; s/:2380/:2382/g; s/(etcd[0-9])/\1-events/g; s|/var/lib/etcd|&-events|' \
                /etc/etcd.env >/etc/etcd-events.env
              sed s/etcd.env/etcd-events.env/ /etc/systemd/system/etcd.service >/etc/systemd/system/etcd-events.service
              systemctl enable -q etcd-events; systemctl start --no-block etcd-events",
        );
        hosts.split(' ').for_each(|host| self.await_serving(host, &events_endpoint(host)));
        self.etcdctl_near(&hosts[..2], &events_endpoint(&hosts[..2]), "put event seeded").exits(0);
    }

    /// Asserts that exactly these hosts are the voters of the events cluster, and that each serves its data.
    #[track_caller]
    pub fn assert_events_voters(&self, hosts: &str) {
        let line = |host: &str| format!("etcd{}-events https://{}:2382", &host[1..], ip(host));
        let expected: Vec<String> = hosts.split(' ').map(line).collect();
        for host in hosts.split(' ') {
            self.etcdctl_near(host, &events_endpoint(host), "get event").exits(0).says("seeded");
            assert_eq!(self.members_at(host, &events_endpoint(host)), expected, "as {host} sees it");
        }
    }
}
