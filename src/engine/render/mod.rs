//! Renders the files that a new cluster's playbooks would write up to each host's first start. It touches no host.

mod first_boot;
pub mod tree;

use std::sync::Arc;

use super::operation_state::OperationState;
use super::tasks::files;
use super::tasks::install::bootstrap_pods;
use super::tasks::tls::key_files;
use super::tasks::tls::key_files::PUBLIC;
use super::templates::Templates;
use crate::engine::Entry;
use crate::engine::Playbooks;
use crate::engine::Tree;
use crate::engine::playbook::modules::Action;
use crate::engine::playbook::step::Position;
use crate::engine::playbook::step::Step;
use crate::engine::playbook::step::Task;
use crate::engine::playbook::step::Walker;
use crate::engine::render::tree::Trees;
use crate::engine::tasks::arguments::expand;
use crate::etcd::{ClusterId, Role};
use crate::input::jinja;
use crate::input::jinja::Scope;
use crate::inventory::{HostScope, Inventory};
use crate::model::{BootstrapFiles, Cluster, Runtime, StoredFile};
use crate::observe::Keyring;
use crate::pki::Identity;
use crate::plan::{MemberConfig, Operation, OperationKind, Plan, Pods};
use crate::problem::{Problem, Result};
use crate::spec::ClusterSpec;

/// Debian's unit reads this file, whereas Red Hat's reads the member's `config_file`.
const DEBIANS_CONFIG: &str = "/etc/default/etcd";
/// The user that both Debian's and Red Hat's packages run etcd as.
const PACKAGE_USER: &str = "etcd";

/// A function that returns a file's content, given a host's name and a path on that host.
type ReadFile<'a> = dyn Fn(&str, &str) -> Option<Vec<u8>> + 'a;

/// Renders the trees, and holds everything that they are made from.
pub struct OfflineRenderer<'a> {
    pub inventory: &'a Arc<Inventory>,
    pub spec: &'a ClusterSpec,
    pub keyring: &'a Keyring,
    pub playbooks: &'a Playbooks,
    pub token: &'a str,
    pub now: i64,
    /// Reads a host's file from an earlier render, so that suitable certificates are kept.
    pub earlier: &'a ReadFile<'a>,
}

impl OfflineRenderer<'_> {
    /// Returns each host's tree, and a warning for each `command` task, since only a live run can run those.
    pub fn render_trees(&self, plan: &Plan) -> Result<(Trees, Vec<Problem>), Vec<Problem>> {
        let operations: Vec<Operation> = plan.all_operations().cloned().collect();
        let predicted = OperationState::predicted(&operations, &Cluster::default(), self.token);
        let walks = jinja::each_with_shared_limit(predicted, |(operation, progress)| self.walk(operation, progress))?;
        let (mut trees, mut warnings) = (Trees::new(), Vec::new());
        for walk in walks {
            trees.entry(walk.config.host.clone()).or_default().extend(walk.tree);
            warnings.extend(walk.warnings.into_iter().filter(|one| !warnings.contains(one)).collect::<Vec<_>>());
        }
        Ok((trees, warnings))
    }

    fn walk<'w>(&'w self, operation: &'w Operation, progress: OperationState) -> Result<Walk<'w>> {
        let config = operation.config();
        let variables = HostScope::new(self.inventory, &config.host)
            .ok_or_else(|| Problem::new("this host is not in the inventory").at(&config.host))?;
        let (tree, warnings) = Default::default();
        let mut walk =
            Walk { inputs: self, operation, config, progress, variables, tree, warnings, has_started: false };
        let operations: &[OperationKind] = match operation {
            Operation::Create(_) => &[OperationKind::Prepare, OperationKind::Create],
            // A joining member can start only once a live run has added it to the cluster.
            Operation::Join(_) => &[OperationKind::Prepare],
            Operation::PlacePods(_) => &[OperationKind::PlacePods],
            _ => &[],
        };
        for operation_kind in operations {
            walk.walk(self.playbooks.steps(*operation_kind)).map_err(|problem| problem.at(&config.host))?;
        }
        if operation.join().is_some() {
            walk.fit_to_any_host();
        }
        if matches!(operation, Operation::Create(_)) {
            let mut files = vec![config.config_file.as_str()];
            match config.runtime {
                Runtime::Package => files.push(DEBIANS_CONFIG),
                Runtime::StaticPod => files.push(&config.unit),
                _ => {}
            }
            files.retain(|path| walk.tree.contains_key(*path));
            if !files.is_empty() {
                let more = first_boot::files_that_end_initial_state(config, &files);
                walk.tree.extend(more.map_err(|problem| problem.at(&config.host))?);
            }
        }
        Ok(walk)
    }
}

struct Walk<'w> {
    inputs: &'w OfflineRenderer<'w>,
    operation: &'w Operation,
    config: &'w MemberConfig,
    progress: OperationState,
    variables: HostScope,
    tree: Tree,
    warnings: Vec<Problem>,
    has_started: bool,
}

impl<'w> Walker<'w> for Walk<'w> {
    fn applies(&mut self, step: &'w Step) -> Result<bool> {
        Ok(!self.has_started && step.applies(&self.scope())?)
    }

    fn visit(&mut self, step: &'w Step, task: &'w Task, position: Position) -> Result<()> {
        if position.applies {
            self.task(&task.action, step).map_err(|problem| problem.during(&task.name))?;
        }
        self.progress.register_skipped(task);
        Ok(())
    }

    fn enters_rescues(&self) -> bool {
        false
    }
}

impl Walk<'_> {
    fn scope(&self) -> Scope {
        self.progress.scope(
            self.operation,
            &self.progress.start(self.operation),
            ClusterId::default(),
            false,
            &self.variables,
        )
    }

    fn task(&mut self, action: &Action, step: &Step) -> Result<()> {
        let (config, templates) = (self.config, &self.inputs.playbooks.templates);
        match (action, self.operation) {
            (Action::Template { src, dest, mode }, _) => self.template(templates, src, dest, *mode)?,
            (Action::Certificates, _) => self.certificates()?,
            (Action::CaKey, _) => {
                for kept in &config.kept_cas {
                    let authority = self.inputs.keyring.authority(&kept.certificate)?;
                    self.put_secrets(key_files::of_authority(config, authority, kept.key_file.clone()));
                }
            }
            (Action::PlacePods, Operation::PlacePods(wanted)) => self.pods(templates, wanted)?,
            (Action::Service { .. }, _) => self.start_at_boot(),
            (Action::Command(_), _) => self.warnings.push(
                Problem::new("`render` does not run `command` tasks")
                    .at(&step.origin)
                    .remedy("Run the command on the host yourself."),
            ),
            (Action::Fail { msg }, _) => {
                let message = msg.as_deref().unwrap_or("the playbook reached a `fail` task");
                return Err(Problem::new(expand(message, &self.scope()).map_err(|problem| problem.at(&step.origin))?));
            }
            _ => {}
        }
        Ok(())
    }

    fn put(&mut self, path: &str, text: String, mode: u32) {
        self.tree.insert(path.to_owned(), Entry::File { content: text.into_bytes(), mode, is_secret: false });
    }

    fn put_secrets(&mut self, files: impl IntoIterator<Item = (String, StoredFile)>) {
        for (path, StoredFile { content, mode, .. }) in files {
            self.tree.insert(path, Entry::File { content, mode, is_secret: true });
        }
    }

    fn template(&mut self, templates: &Templates, source: &str, dest: &str, mode: Option<u32>) -> Result<()> {
        let scope = &self.scope();
        let (path, mut text) = (files::destination(dest, scope)?, templates.render(source, scope)?);
        let mut usual = PUBLIC;
        if path == self.config.config_file {
            text = files::carried(&text, self.config, templates, scope)?;
            usual = self.config.file_mode(&text);
        } else {
            text = files::with_mounts(self.config, &path, text)?;
        }
        self.put(&path, text, mode.unwrap_or(usual));
        Ok(())
    }

    fn certificates(&mut self) -> Result<()> {
        let (config, OfflineRenderer { spec, keyring, now, earlier, .. }) = (self.config, self.inputs);
        let [server, peer] = Role::BOTH.map(|role| {
            let present = config.endpoint(role).tls.as_ref().and_then(|tls| {
                Identity::parse(&earlier(&config.host, &tls.cert_file)?, &earlier(&config.host, &tls.key_file)?).ok()
            });
            key_files::provide(config, role, present, (spec, keyring), *now)
        });
        self.put_secrets(key_files::of_member(config, [server?.as_ref(), peer?.as_ref()], "root"));
        Ok(())
    }

    fn pods(&mut self, templates: &Templates, wanted: &Pods) -> Result<()> {
        for file in bootstrap_pods::wanted(wanted, &self.inputs.spec.bootstrap, templates, &self.scope())? {
            let (StoredFile { content, mode, .. }, is_secret) = (file.stored, wanted.configs.contains(&file.path));
            self.tree.insert(file.path, Entry::File { content, mode, is_secret });
        }
        self.put(
            BootstrapFiles::PATH,
            BootstrapFiles::text(&[&wanted.manifests[..], &wanted.configs].concat()),
            PUBLIC,
        );
        Ok(())
    }

    fn start_at_boot(&mut self) {
        let MemberConfig { unit, config_file, runtime, .. } = self.config;
        self.has_started = true;
        if *runtime == Runtime::StaticPod {
            let manifest = self.tree.remove(config_file);
            return self.tree.extend(manifest.map(|manifest| (unit.clone(), manifest)));
        }
        let folder = if *runtime == Runtime::Package { "/usr/lib/systemd/system" } else { "/etc/systemd/system" };
        let link = Entry::Link(format!("{folder}/{unit}"));
        self.tree.insert(format!("/etc/systemd/system/multi-user.target.wants/{unit}"), link);
    }

    /// Adds the files that make the tree work on any host. A live run knows the host's OS family and its users' IDs,
    /// but a render doesn't, so systemd creates the user and sets the owners at boot.
    fn fit_to_any_host(&mut self) {
        let config = self.config;
        if config.runtime == Runtime::Package {
            let copy = self.tree.get(&config.config_file).cloned();
            self.tree.extend(copy.map(|copy| (DEBIANS_CONFIG.to_owned(), copy)));
        }
        if let Some(user) = &config.user {
            self.put("/etc/sysusers.d/scaleup-etcd.conf", format!("u {user} - - /nonexistent\n"), PUBLIC);
        }
        let usual = if config.runtime == Runtime::Package { PACKAGE_USER } else { "root" };
        let user = config.user.as_deref().unwrap_or(usual);
        let keys = config.client.tls.iter().chain(&config.peer.tls).map(|tls| &tls.key_file);
        let mut lines = format!("d {} 0700 {user} {user}\n", config.data_dir);
        lines.extend(keys.map(|key| format!("z {key} - {user} {user}\n")));
        self.put("/etc/tmpfiles.d/scaleup-etcd.conf", lines, PUBLIC);
    }
}
