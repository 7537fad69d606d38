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

/// One kind of task. Ansible calls this a module.
pub struct Module {
    pub name: &'static str,
    /// The playbooks that may use it.
    pub playbooks: &'static [OperationKind],
    read_arguments: ReadArguments,
}

type ReadArguments = fn(&mut Fields<'_>) -> Result<Action>;

const fn module(name: &'static str, playbooks: &'static [OperationKind], read_arguments: ReadArguments) -> Module {
    Module { name, playbooks, read_arguments }
}

/// Every kind of task. prepare.yml runs on several hosts at once, so it may not change the membership.
#[rustfmt::skip]
pub const MODULES: &[Module] = &[
    module("package", &[Prepare, Unpack], |_| Ok(Action::Package)),
    module("binary", &[Prepare, Unpack], |_| Ok(Action::Binary)),
    module("image", &[Prepare, Unpack], |_| Ok(Action::Image)),
    module("layout", &[Prepare], |_| Ok(Action::Layout)),
    module("template", ANYWHERE, template),
    module("certificates", &[Prepare, Convert, Join, Trust, Roll], |_| Ok(Action::Certificates)),
    module("ca_key", &[Prepare, Create, Convert, Join, CopyCa, Trust, Restore, Roll], |_| Ok(Action::CaKey)),
    module("delete_ca_key", &[DeleteCa], |_| Ok(Action::DeleteCaKey)),
    module("restore_files", ANYWHERE, |_| Ok(Action::RestoreFiles)),
    module("set_aside_data", &[Prepare, Join, Retire], |_| Ok(Action::SetAsideData)),
    module("snapshot", &[Convert, Join, Remove, Trust, Unpack, Downgrade, Roll, Renumber, Settle, Defrag],
        |_| Ok(Action::Snapshot)),
    module("service", &[Create, Convert, Join, Start, Trust, Recover, Restore], service),
    module("stop_for_good", &[Retire, Stop], |_| Ok(Action::StopForGood)),
    module("trial_start", &[Prepare], trial_start),
    module("trial_stop", &[Prepare], |_| Ok(Action::TrialStop)),
    module("open_ports", &[Prepare, Convert], |_| Ok(Action::OpenPorts)),
    module("check_ports", &[Prepare, Convert], |_| Ok(Action::CheckPorts)),
    module("member_add", &[Join], |_| Ok(Action::MemberAdd)),
    module("member_promote", &[Join], |_| Ok(Action::MemberPromote)),
    module("member_update", &[Convert, Roll, Renumber], |_| Ok(Action::MemberUpdate)),
    module("member_remove", &[Join, Remove], |_| Ok(Action::MemberRemove)),
    module("wait_caught_up", &[Join], |fields| Ok(Action::WaitCaughtUp { timeout: timeout(fields)? })),
    module("wait_healthy", &[Create, Convert, Join, Start, Trust, Recover, Restore, Roll, Renumber, Settle, Revive],
        |fields| Ok(Action::WaitHealthy { timeout: timeout(fields)? })),
    module("verify_data", &[Join], |_| Ok(Action::VerifyData)),
    module("alarm_disarm", &[Disarm], |_| Ok(Action::AlarmDisarm)),
    module("secede", &[Recover], |_| Ok(Action::ForceSingleMember)),
    module("snapshot_unpack", &[Unpack], |_| Ok(Action::SnapshotUnpack)),
    module("snapshot_restore", &[Restore], |_| Ok(Action::SnapshotRestore)),
    module("place_pods", &[PlacePods], |_| Ok(Action::PlacePods)),
    module("withdraw_pods", &[Retire], |_| Ok(Action::WithdrawPods)),
    module("client_files", &[Repoint], |_| Ok(Action::Client(ClientTask::Files))),
    module("client_restart", &[Repoint], |_| Ok(Action::Client(ClientTask::Restart))),
    module("client_wait", &[Repoint], |_| Ok(Action::Client(ClientTask::Wait))),
    module("client_restore", &[Repoint], |_| Ok(Action::Client(ClientTask::Restore))),
    module("kubeadm_config", &[Kubeadm], |_| Ok(Action::KubeadmConfig)),
    module("users", &[Users], |_| Ok(Action::Users)),
    module("auth", &[Auth], |_| Ok(Action::Auth)),
    module("stage_software", &[Fetch, Stage], |_| Ok(Action::Rolling(RollingTask::StageSoftware))),
    module("renew_certificates", &[Roll, Renumber, Revive], |_| Ok(Action::Rolling(RollingTask::RenewCertificates))),
    module("edit_config", &[Roll, Renumber, Reinstall], |_| Ok(Action::Rolling(RollingTask::EditConfig))),
    module("install_software", &[Reinstall], |_| Ok(Action::Rolling(RollingTask::InstallSoftware))),
    module("raft_snapshot", &[RaftSnapshot], |_| Ok(Action::Rolling(RollingTask::RaftSnapshot))),
    module("downgrade_enable", &[Downgrade], |_| Ok(Action::Rolling(RollingTask::DowngradeEnable))),
    module("downgrade_cancel", &[Downgrade], |_| Ok(Action::Rolling(RollingTask::DowngradeCancel))),
    module("restart_member", &[Trust, Roll, Renumber, Revive], |_| Ok(Action::Rolling(RollingTask::RestartMember))),
    module("verify_member", &[Roll, Renumber], |_| Ok(Action::Rolling(RollingTask::VerifyMember))),
    module("put_back", &[Trust, Roll, Renumber, Settle], |_| Ok(Action::Rolling(RollingTask::PutBack))),
    module("wait_cluster_version", &[Roll], |_| Ok(Action::Rolling(RollingTask::WaitClusterVersion))),
    module("compact", &[Compact], |_| Ok(Action::Rolling(RollingTask::Compact))),
    module("defragment", &[Defrag], |_| Ok(Action::Rolling(RollingTask::Defragment))),
    module("command", ANYWHERE, |fields| command(fields).map(Action::Command)),
    module("fail", ANYWHERE, |fields| Ok(Action::Fail { msg: fields.template("msg")? })),
];

impl Module {
    pub fn parse(&self, node: &Node, file: &Origin) -> Result<Action> {
        let long_form;
        let node = match (self.name, node.value.spelling()) {
            ("command", Some(_)) => {
                long_form = Node { line: node.line, value: Value::Map(vec![("cmd".into(), node.clone())]) };
                &long_form
            }
            _ => node,
        };
        let mut fields = Fields::new(node, file, &format!("the arguments of {}", self.name))?;
        let action = (self.read_arguments)(&mut fields)?;
        fields.finish().map(|()| action)
    }
}

impl Action {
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

fn template(fields: &mut Fields<'_>) -> Result<Action> {
    let (src, dest) = (fields.text("src")?, fields.template("dest")?);
    let mode = fields.typed("mode", "an octal mode such as 0644", |value| {
        u32::from_str_radix(value.spelling()?, 8).ok().filter(|mode| *mode <= 0o777)
    })?;
    Ok(Action::Template { src: fields.required("src", src)?, dest: fields.required("dest", dest)?, mode })
}

fn service(fields: &mut Fields<'_>) -> Result<Action> {
    Ok(Action::Service {
        state: fields.typed("state", "started, stopped or restarted", service_state)?,
        enabled: fields.boolean("enabled")?,
        copy_data: fields.template("copy_data")?,
    })
}

fn trial_start(fields: &mut Fields<'_>) -> Result<Action> {
    let src = fields.text("src")?;
    Ok(Action::TrialStart { src: fields.required("src", src)? })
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
