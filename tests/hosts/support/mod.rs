mod advice;
mod clients;
mod damage;
mod guarding;
mod installers;
mod judge;
mod kubelet;
mod lab;
mod mishap;
mod patroni;
mod pki;
mod rolling;
mod run;
mod seed;
mod sshd;
mod strike;
mod writer;

pub use advice::Followed;
pub use clients::{MASTER_CONFIG, master_config};
pub use damage::{MEMBER, numbered_value};
pub use guarding::until_file;
pub use installers::*;
pub use kubelet::{MANIFESTS, has_kubelet};
pub use lab::{Lab, cache, ip};
pub use mishap::CHECK_FOR_CORRUPTION;
pub use patroni::{PATRONI_CONFIG, Patroni, patroni_config};
pub use run::Ran;
pub use seed::Kind::{Deb, Docker, Podman, Rpm};
pub use seed::{Kind, image};
pub use strike::{Moment, drop_ssh, wall};
#[allow(unused_imports, reason = "only the benchmarks name it")]
pub use writer::Writer;

/// Where a package's own instance serves its clients.
pub const PLAIN_LOCALHOST: &str = "http://localhost:2379";

pub const V3_2: &str = "3.2.21";
pub const V3_3: &str = "3.3.15";
pub const V3_4: &str = "3.4.23";
/// Debian's. It is too old to be upgraded to 3.6.
pub const V3_5: &str = "3.5.16";
pub const LAST_3_5: &str = "3.5.36";
pub const V3_6: &str = "3.6.17";
pub const V3_7: &str = "3.7.4";
/// For every test that is not about a certain version.
pub const ETCD: &str = match option_env!("SCALEUP_LAB_ETCD") {
    Some(version) => version,
    None => V3_6,
};

/// Skips the test, loudly, where the lab has only Debian's etcds. In CI that is a failure.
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
    // Written directly, as the test harness would swallow eprintln.
    std::io::stderr().write_all(format!("{notice}\n").as_bytes()).unwrap();
    false
}

/// Polls for up to a minute.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
    while !holds() {
        assert!(std::time::Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}
