//! Helpers that the tests on lab hosts share: they boot a lab, set up a cluster, break it, and check the outcome.

mod addresses;
mod admin_machine;
mod advice;
mod assertions;
mod break_cluster;
mod clients;
mod daemon;
mod damage;
mod events;
mod guarding;
mod inject_fault;
mod installers;
mod kubelet;
mod lab;
mod patroni;
mod pki;
mod rolling;
mod run;
mod seed;
mod sshd;
mod writer;

pub use self::addresses::{old_endpoint, old_ip};
pub use self::advice::Followed;
pub use self::break_cluster::CHECK_FOR_CORRUPTION;
pub use self::clients::{MASTER_CONFIG, master_config};
pub use self::daemon::{Daemon, signal};
pub use self::damage::{MEMBER, numbered_value};
pub use self::events::events_endpoint;
pub use self::guarding::{Background, until_file};
pub use self::inject_fault::{Moment, drop_packets, drop_ssh};
pub use self::installers::*;
pub use self::kubelet::{KUBEADM, MANIFESTS, has_kubelet};
pub use self::lab::{Lab, cache, ip};
pub use self::patroni::{PATRONI_CONFIG, Patroni, patroni_config};
pub use self::run::CommandOutput;
pub use self::seed::Kind::{Deb, Docker, Podman, Rpm};
pub use self::seed::{Kind, image};
#[allow(unused_imports, reason = "only the benchmarks name it")]
pub use self::writer::Writer;

/// The client URL of an etcd that runs with its package's default config.
pub const PLAIN_LOCALHOST: &str = "http://localhost:2379";

pub const V3_2: &str = "3.2.21";
pub const V3_3: &str = "3.3.15";
pub const V3_4: &str = "3.4.23";
/// The 3.5 release that Debian ships. It is too old to be upgraded to 3.6.
pub const V3_5: &str = "3.5.16";
pub const LAST_3_5: &str = "3.5.36";
pub const V3_6: &str = "3.6.17";
pub const V3_7: &str = "3.7.4";
/// The etcd version for every test that doesn't need a particular one. Set `SCALEUP_LAB_ETCD` to change it.
pub const ETCD: &str = match option_env!("SCALEUP_LAB_ETCD") {
    Some(version) => version,
    None => V3_6,
};

/// Skips the test and prints a notice if the lab doesn't have this version of etcd. In CI the test fails instead.
macro_rules! needs_etcd {
    ($version:expr) => {
        if !$crate::support::has_etcd($version) {
            return;
        }
    };
}

macro_rules! needs_kubelet {
    () => {
        if !$crate::support::has_kubelet() {
            return;
        }
    };
}

pub fn has_etcd(version: &str) -> bool {
    has_in_share(&format!("bin/{version}"), &format!("etcd {version}"))
}

fn has_in_share(folder: &str, what: &str) -> bool {
    use std::io::Write;
    if lab::cache().join("share").join(folder).is_dir() {
        return true;
    }
    let notice = format!(
        "SKIPPED {}: the lab has no {what}, since `make lab` has not been run",
        std::thread::current().name().unwrap()
    );
    assert!(std::env::var_os("CI").is_none(), "{notice}");
    // Write to stderr directly, because the test harness would capture `eprintln!`.
    std::io::stderr().write_all(format!("{notice}\n").as_bytes()).unwrap();
    false
}

/// Polls until `holds` returns true, and panics if that takes more than a minute.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    while !holds() {
        assert!(std::time::Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}
