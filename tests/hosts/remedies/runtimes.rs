//! Tests containers that scaleup can't change in place, for which the remedy is a rebuild.

use super::{assert_healthy_with_data, cluster};
use crate::support::*;

/// Moves h2's member from its package into a container with these `options`, keeping its data and its settings.
fn move_into_container(lab: &Lab, options: &str) {
    lab.install("h2", Docker, ETCD);
    lab.on(
        "h2",
        &format!(
            "systemctl disable --now etcd; mv /etc/default/etcd /root/settings; apt-get remove -y -qq etcd-server
             sed -i /LISTEN/s/{}/0.0.0.0/ /root/settings
             docker run --detach --name store --restart always --env-file /root/settings {options} \
               --volume /var/lib/etcd:/var/lib/etcd --volume /etc/etcd:/etc/etcd {} etcd",
            ip("h2"),
            image(ETCD)
        ),
    );
    lab.await_serving("h2", &Lab::endpoint("h2"));
}

#[test]
fn a_container_on_a_network_of_its_own_is_rebuilt_in_the_new_runtime() {
    let lab = cluster("h1 h2", "h1 h2");
    // Docker's proxy forwards h1's connections from 172.30.0.1, so h1's certificate must have that address.
    lab.place_certificates("h1", &format!("IP:{},DNS:h1,IP:172.30.0.1", ip("h1")));
    lab.on(
        "h2",
        "systemctl start docker; docker network create --subnet 172.30.0.0/24 inner
         echo 1 >/proc/sys/net/ipv4/ip_forward
         nft 'add table ip out; add chain ip out nat { type nat hook postrouting priority 100; }
              add rule ip out nat ip saddr 172.30.0.0/24 ip daddr 10.77.0.0/24 masquerade'",
    );
    move_into_container(&lab, "--network inner --publish 2379:2379 --publish 2380:2380");
    lab.list_as_root("h1, h2 etcd_runtime=package");

    lab.assert_refused("h1 h2", "").says("Rebuild this member in the new runtime with --replace");
    lab.scaleup("--yes --replace h2").exits(0);

    assert_healthy_with_data(&lab, "h1 h2");
    assert_eq!(lab.on("h2", "systemctl is-active etcd; docker ps --quiet"), "active");
}

#[test]
fn a_container_with_no_unit_can_be_restarted_once_it_is_rebuilt() {
    let lab = cluster("h1 h2", "h1 h2");
    move_into_container(&lab, "--network host");

    lab.assert_refused("h1 h2", "restart").says("--replace h2 puts it under a unit");
    lab.scaleup("--yes --replace h2").exits(0);
    let before = lab.processes("h2");
    lab.scaleup("restart --yes --limit h2").exits(0);

    assert_ne!(lab.processes("h2"), before);
    assert_healthy_with_data(&lab, "h1 h2");
}
