//! Tests that the programs which use etcd keep working while scaleup changes it.

mod api_servers;
mod endpoints;
mod kubeadm;
mod patroni;
mod unlisted;
