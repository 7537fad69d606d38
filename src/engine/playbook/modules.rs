//! The closed set of tasks, with their arguments.

use std::time::Duration;

use super::fields::Fields;
use crate::input::{Node, Origin, Value, jinja};
use crate::plan::OperationKind;
use crate::plan::OperationKind::*;
use crate::problem::{Problem, Result};

/// This is ten times what a host accepts. A longer line is refused before it is split, because its words would take
/// much more memory than its text.
const MAX_COMMAND_BYTES: usize = 1 << 20;

pub enum Action {
    Package,
    Binary,
    Image,
    Layout,
    Template { src: String, dest: String, mode: Option<u32> },
    Certificates,
    CaKey,
    DeleteCaKey,
    RestoreFiles,
    SetAsideData,
    Snapshot,
    Service { state: Option<ServiceState>, enabled: Option<bool>, copy_data: Option<String> },
    TrialStart { src: String },
    TrialStop,
    OpenPorts,
    CheckPorts,
    MemberAdd,
    MemberPromote,
    MemberUpdate,
    MemberRemove,
    WaitCaughtUp { timeout: Option<Duration> },
    WaitHealthy { timeout: Option<Duration> },
    VerifyData,
    StopForGood,
    AlarmDisarm,
    ForceSingleMember,
    SnapshotUnpack,
    SnapshotRestore,
    PlacePods,
    WithdrawPods,
    KubeadmConfig,
    Users,
    Auth,
    Client(ClientTask),
    Rolling(RollingTask),
    Command(Command),
    Fail { msg: Option<String> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServiceState {
    Started,
    Stopped,
    Restarted,
}

#[derive(Clone, Copy)]
pub enum ClientTask {
    Files,
    Restart,
    Wait,
    Restore,
}

#[derive(Clone, Copy)]
pub enum RollingTask {
    StageSoftware,
    InstallSoftware,
    RaftSnapshot,
    DowngradeEnable,
    DowngradeCancel,
    RenewCertificates,
    EditConfig,
    RestartMember,
    VerifyMember,
    PutBack,
    WaitClusterVersion,
    Compact,
    Defragment,
}

#[derive(Default)]
pub struct Command {
    /// The program and its arguments. They are split before they are expanded, so a value can never become two words.
    pub words: Vec<String>,
    pub chdir: Option<String>,
    pub stdin: Option<String>,
    pub timeout: Option<Duration>,
    pub delegate_to: Option<String>,
}

const ANYWHERE: &[OperationKind] = OperationKind::ALL;

/// Each task, and the playbooks that may use it. prepare.yml runs on several hosts at once, so it may not change the
/// membership.
pub const TASKS: [(&str, &[OperationKind]); 52] = [
    ("package", &[Prepare, Unpack]),
    ("binary", &[Prepare, Unpack]),
    ("image", &[Prepare, Unpack]),
    ("layout", &[Prepare]),
    ("template", ANYWHERE),
    ("certificates", &[Prepare, Convert, Join, Trust, Roll]),
    ("ca_key", &[Prepare, Create, Convert, Join, CopyCa, Trust, Restore, Roll]),
    ("delete_ca_key", &[DeleteCa]),
    ("restore_files", ANYWHERE),
    ("set_aside_data", &[Prepare, Join, Retire]),
    ("snapshot", &[Convert, Join, Remove, Trust, Unpack, Downgrade, Roll, Settle, Defrag]),
    ("service", &[Create, Convert, Join, Start, Trust, Recover, Restore]),
    ("stop_for_good", &[Retire, Stop]),
    ("trial_start", &[Prepare]),
    ("trial_stop", &[Prepare]),
    ("open_ports", &[Prepare, Convert]),
    ("check_ports", &[Prepare, Convert]),
    ("member_add", &[Join]),
    ("member_promote", &[Join]),
    ("member_update", &[Convert, Roll]),
    ("member_remove", &[Join, Remove]),
    ("wait_caught_up", &[Join]),
    ("wait_healthy", &[Create, Convert, Join, Start, Trust, Recover, Restore, Roll, Settle, Revive]),
    ("verify_data", &[Join]),
    ("alarm_disarm", &[Disarm]),
    ("secede", &[Recover]),
    ("snapshot_unpack", &[Unpack]),
    ("snapshot_restore", &[Restore]),
    ("place_pods", &[PlacePods]),
    ("withdraw_pods", &[Retire]),
    ("client_files", &[Repoint]),
    ("client_restart", &[Repoint]),
    ("client_wait", &[Repoint]),
    ("client_restore", &[Repoint]),
    ("kubeadm_config", &[Kubeadm]),
    ("users", &[Users]),
    ("auth", &[Auth]),
    ("stage_software", &[Fetch, Stage]),
    ("renew_certificates", &[Roll, Revive]),
    ("edit_config", &[Roll, Reinstall]),
    ("install_software", &[Reinstall]),
    ("raft_snapshot", &[RaftSnapshot]),
    ("downgrade_enable", &[Downgrade]),
    ("downgrade_cancel", &[Downgrade]),
    ("restart_member", &[Roll, Revive]),
    ("verify_member", &[Roll]),
    ("put_back", &[Roll, Settle]),
    ("wait_cluster_version", &[Roll]),
    ("compact", &[Compact]),
    ("defragment", &[Defrag]),
    ("command", ANYWHERE),
    ("fail", ANYWHERE),
];

impl Action {
    /// Parses a task's arguments. `name` must be one of `TASKS`.
    pub fn parse(name: &str, node: &Node, file: &Origin) -> Result<Self> {
        let long_form;
        let node = match (name, node.value.spelling()) {
            ("command", Some(_)) => {
                long_form = Node { line: node.line, value: Value::Map(vec![("cmd".into(), node.clone())]) };
                &long_form
            }
            _ => node,
        };
        let mut fields = Fields::new(node, file, &format!("the arguments of {name}"))?;
        let action = match name {
            "package" => Self::Package,
            "binary" => Self::Binary,
            "image" => Self::Image,
            "layout" => Self::Layout,
            "template" => {
                let (src, dest) = (fields.text("src")?, fields.template("dest")?);
                let mode = fields.typed("mode", "an octal mode such as 0644", |value| {
                    u32::from_str_radix(value.spelling()?, 8).ok().filter(|mode| *mode <= 0o777)
                })?;
                Self::Template { src: fields.required("src", src)?, dest: fields.required("dest", dest)?, mode }
            }
            "certificates" => Self::Certificates,
            "ca_key" => Self::CaKey,
            "delete_ca_key" => Self::DeleteCaKey,
            "restore_files" => Self::RestoreFiles,
            "set_aside_data" => Self::SetAsideData,
            "snapshot" => Self::Snapshot,
            "service" => Self::Service {
                state: fields.typed("state", "started, stopped or restarted", service_state)?,
                enabled: fields.boolean("enabled")?,
                copy_data: fields.template("copy_data")?,
            },
            "trial_start" => {
                fields.text("src").and_then(|src| Ok(Self::TrialStart { src: fields.required("src", src)? }))?
            }
            "trial_stop" => Self::TrialStop,
            "open_ports" => Self::OpenPorts,
            "check_ports" => Self::CheckPorts,
            "member_add" => Self::MemberAdd,
            "member_promote" => Self::MemberPromote,
            "member_update" => Self::MemberUpdate,
            "member_remove" => Self::MemberRemove,
            "wait_caught_up" => Self::WaitCaughtUp { timeout: timeout(&mut fields)? },
            "wait_healthy" => Self::WaitHealthy { timeout: timeout(&mut fields)? },
            "verify_data" => Self::VerifyData,
            "stop_for_good" => Self::StopForGood,
            "alarm_disarm" => Self::AlarmDisarm,
            "secede" => Self::ForceSingleMember,
            "snapshot_unpack" => Self::SnapshotUnpack,
            "snapshot_restore" => Self::SnapshotRestore,
            "place_pods" => Self::PlacePods,
            "withdraw_pods" => Self::WithdrawPods,
            "client_files" => Self::Client(ClientTask::Files),
            "client_restart" => Self::Client(ClientTask::Restart),
            "client_wait" => Self::Client(ClientTask::Wait),
            "client_restore" => Self::Client(ClientTask::Restore),
            "kubeadm_config" => Self::KubeadmConfig,
            "users" => Self::Users,
            "auth" => Self::Auth,
            "stage_software" => Self::Rolling(RollingTask::StageSoftware),
            "install_software" => Self::Rolling(RollingTask::InstallSoftware),
            "raft_snapshot" => Self::Rolling(RollingTask::RaftSnapshot),
            "downgrade_enable" => Self::Rolling(RollingTask::DowngradeEnable),
            "downgrade_cancel" => Self::Rolling(RollingTask::DowngradeCancel),
            "renew_certificates" => Self::Rolling(RollingTask::RenewCertificates),
            "edit_config" => Self::Rolling(RollingTask::EditConfig),
            "restart_member" => Self::Rolling(RollingTask::RestartMember),
            "verify_member" => Self::Rolling(RollingTask::VerifyMember),
            "put_back" => Self::Rolling(RollingTask::PutBack),
            "wait_cluster_version" => Self::Rolling(RollingTask::WaitClusterVersion),
            "compact" => Self::Rolling(RollingTask::Compact),
            "defragment" => Self::Rolling(RollingTask::Defragment),
            "command" => Self::Command(command(&mut fields)?),
            _ => Self::Fail { msg: fields.template("msg")? },
        };
        fields.finish().map(|()| action)
    }

    /// Returns every argument that is expanded when the task runs.
    pub fn expressions(&self) -> Vec<&String> {
        match self {
            Self::Template { dest, .. } => vec![dest],
            Self::Service { copy_data: text, .. } | Self::Fail { msg: text } => text.iter().collect(),
            Self::Command(command) => {
                command.words.iter().chain(&command.chdir).chain(&command.stdin).chain(&command.delegate_to).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn template_source(&self) -> Option<&str> {
        if let Self::Template { src, .. } | Self::TrialStart { src } = self { Some(src) } else { None }
    }
}

fn service_state(value: &Value) -> Option<ServiceState> {
    match value.spelling()? {
        "started" => Some(ServiceState::Started),
        "stopped" => Some(ServiceState::Stopped),
        "restarted" => Some(ServiceState::Restarted),
        _ => None,
    }
}

fn timeout(fields: &mut Fields<'_>) -> Result<Option<Duration>> {
    let seconds = |value: &Value| value.spelling()?.parse().ok().filter(|seconds| (1..=86_400).contains(seconds));
    Ok(fields.typed("timeout", "from 1 to 86400 seconds", seconds)?.map(Duration::from_secs))
}

fn command(fields: &mut Fields<'_>) -> Result<Command> {
    let words = match (fields.text("cmd")?, fields.list("argv")?) {
        (Some(line), None) if line.len() > MAX_COMMAND_BYTES => {
            return Err(Problem::new("this command is longer than 1 MiB")
                .at(&fields.origin)
                .remedy("Move the work into a script, and run that."));
        }
        (Some(line), None) => split_command(&line),
        (None, argv) => argv,
        (Some(_), Some(_)) => None,
    };
    let words = words.filter(|words| !words.is_empty()).ok_or_else(|| {
        Problem::new("a command needs either `cmd`, with balanced quotes, or `argv`")
            .at(&fields.origin)
            .remedy("Write `command: PROGRAM ARGUMENTS`.")
    })?;
    words.iter().try_for_each(|word| fields.checked(jinja::check_text(word)))?;
    Ok(Command {
        words,
        chdir: fields.template("chdir")?,
        stdin: fields.template("stdin")?,
        timeout: timeout(fields)?,
        delegate_to: None,
    })
}

/// Splits a command line as a shell would, but keeps each `{{ }}` whole.
fn split_command(line: &str) -> Option<Vec<String>> {
    const HOLE: char = '\u{E000}';
    let mut parts = line.split("{{");
    let (mut masked, mut expressions) = (parts.next()?.to_owned(), Vec::new());
    for part in parts {
        let (expression, rest) = part.split_once("}}")?;
        expressions.push(format!("{{{{{expression}}}}}"));
        masked.extend([HOLE.to_string().as_str(), rest]);
    }
    let mut expressions = expressions.into_iter();
    let mut fill = |c: char| if c == HOLE { expressions.next() } else { Some(c.to_string()) };
    shlex::split(&masked)?.iter().map(|word| word.chars().map(&mut fill).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_stays_one_word() {
        assert_eq!(split_command("a --x={{ y | join(' ') }} 'b c'").unwrap(), ["a", "--x={{ y | join(' ') }}", "b c"]);
        assert_eq!(split_command("a {{ b"), None);
    }
}
