//! A service for rendered trees. It sets an initial member's `initial-cluster-state` to `existing` once that member has
//! started.
//!
//! scaleup may never run on that host, and a member that was left at `new` would create an empty cluster if it lost its
//! data.

use crate::engine::Entry;
use crate::engine::Tree;
use crate::engine::tasks::tls::key_files::PUBLIC;
use crate::model::config_format::flags::unit_word;
use crate::model::is_pod;
use crate::plan::MemberConfig;
use crate::problem::{Problem, Result};

const SERVICE: &str = "scaleup-end-founding.service";
const SCRIPT_PATH: &str = "/etc/scaleup/end-founding.sh";
const SCRIPT: &str =
    concat!(include_str!("../../host/service/initial_cluster_state.lib.sh"), "\n", include_str!("first_boot.sh"));

/// Returns the service, its script and the links that enable it. `files` are the member's configs, or its manifest.
pub fn files_that_end_initial_state(config: &MemberConfig, files: &[&str]) -> Result<Tree> {
    let log = config.host_log_folder();
    let word = |path: &str| {
        unit_word(path).ok_or_else(|| {
            Problem::new(format!("`{}` can't be written in a systemd unit", path.escape_debug()))
                .remedy("Choose a path without special characters.")
        })
    };
    let arguments = [log.as_str()].iter().chain(files).map(|path| word(path)).collect::<Result<Vec<_>>>()?.join(" ");
    let service = format!(
        "# Written by scaleup.\n\n\
         [Unit]\nDescription=Keep etcd from founding a second cluster\n\n\
         [Service]\nExecStart=/bin/sh {SCRIPT_PATH} {arguments}\nRestart=on-failure\nRestartSec=2\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    let file = |text: &str| Entry::File { content: text.into(), mode: PUBLIC, is_secret: false };
    let path = format!("/etc/systemd/system/{SERVICE}");
    let mut tree = Tree::from([(SCRIPT_PATH.to_owned(), file(SCRIPT)), (path.clone(), file(&service))]);
    // etcd's own unit wants the service too, so that it also runs if etcd is started without a reboot.
    for wanter in ["multi-user.target", &config.unit].into_iter().filter(|wanter| !is_pod(wanter)) {
        tree.insert(format!("/etc/systemd/system/{wanter}.wants/{SERVICE}"), Entry::Link(path.clone()));
    }
    Ok(tree)
}
