//! The programs that use etcd keep working.

mod api_servers;
mod endpoints;
mod kubeadm;
mod patroni;
mod unlisted;
