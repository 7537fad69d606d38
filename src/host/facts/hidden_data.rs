//! Signs that a host has etcd data that scaleup can't see. Such a host counts as unknown, never as blank.

use std::collections::BTreeMap;

use crate::host::exec::Records;
use crate::model::path::beneath;
use crate::model::service::standalone;
use crate::model::{BasicFacts, DataFolder, EtcdInstance, HiddenData, StorageFault, Unit};
use crate::problem::Problem;

impl BasicFacts {
    /// The arguments that data_dirs.sh needs in order to gather the evidence for `hidden_data`.
    pub fn questions_about_data(&self) -> Vec<String> {
        let stores = &self.system.engine_stores;
        let own = self.instance.iter().flat_map(EtcdInstance::host_folders);
        let others = self.other_containers().filter(|one| one.enclosed_folder().is_none());
        (own.chain(stores.iter().cloned()).map(|folder| format!("storage={folder}")))
            .chain(stores.iter().map(|store| format!("volumes={store}")))
            .chain(self.system.container_folders.iter().map(|folder| format!("mounted={folder}")))
            .chain(others.map(|one| format!("probe={}", one.host_data_dir())))
            .collect()
    }

    pub fn hidden_data(
        &self,
        records: &Records,
        faults: &BTreeMap<String, StorageFault>,
        data: &[DataFolder],
    ) -> Option<HiddenData> {
        let first_gap = |folders: &[String]| {
            folders.iter().find_map(|folder| Some(faults.get(folder).filter(|one| one.hides_data())?.explain(folder)))
        };
        let found = self.instance.as_ref();
        let is_running = found.is_some_and(|found| found.process.is_some());
        if let Some(mut problem) = first_gap(&found.map(EtcdInstance::host_folders).unwrap_or_default()) {
            if is_running {
                problem.remedy = problem
                    .remedy
                    .map(|remedy| format!("Stop etcd on this host, which is running without that storage. {remedy}"));
            }
            return Some(HiddenData { problem, can_be_given_up: false });
        }
        let problem = match found.and_then(enclosed_data) {
            // A running etcd can be asked, so its data need not be visible.
            Some(_) if is_running => return None,
            Some(problem) => problem,
            None if data.iter().any(|folder| !folder.is_unused) => return None,
            None => (first_gap(&self.system.engine_stores))
                .or_else(|| self.data_of_another_container(records))
                .or_else(|| self.data_of_no_known_container(records, data))?,
        };
        Some(HiddenData { problem, can_be_given_up: true })
    }

    /// The other standalone containers that would use the same ports as the host's etcd.
    fn other_containers(&self) -> impl Iterator<Item = EtcdInstance> {
        let is_other = |one: &EtcdInstance| {
            self.instance.as_ref().is_some_and(|own| own.label() != one.label() && own.shares_a_port(one))
        };
        let containers = self.units.iter().filter(|unit| unit.is_standalone());
        containers.map(|unit| EtcdInstance { unit: Some(unit.clone()), process: None }).filter(is_other)
    }

    fn data_of_another_container(&self, records: &Records) -> Option<Problem> {
        if let Some((engine, id)) = self.system.unread_containers.iter().find_map(|name| standalone(name)) {
            let cause = format!("{engine} can't describe its container {id}, which may be an etcd member");
            return Some(Problem::new(cause).remedy(format!("Get `{engine} inspect {id}` to work there.")));
        }
        let may_have_data = |one: &EtcdInstance| {
            one.enclosed_folder().is_some() || records.has(&format!("holds_data:{}", one.host_data_dir()))
        };
        let (own, other) = (self.instance.as_ref()?.label(), self.other_containers().find(may_have_data)?.label());
        let (engine, name) = standalone(&other)?;
        let cause = format!(
            "{own} has no data, but the {engine} container {name} is on the same ports and may hold the member's data"
        );
        Some(Problem::new(cause).remedy(format!(
            "If the container is the member, stop and disable {own}, and run `{engine} start {name}`."
        )))
    }

    /// Reports etcd data that no known container mounts. `docker compose down` leaves such data, and so does a
    /// container that starts etcd in a way that scaleup doesn't recognise.
    fn data_of_no_known_container(&self, records: &Records, data: &[DataFolder]) -> Option<Problem> {
        let units = self.units.iter().chain(self.other_instances.iter().flat_map(|found| &found.unit));
        let mounts: Vec<_> = units.flat_map(|unit| &unit.container).flat_map(|one| &one.mounts).collect();
        let is_in_use = |folder: &str| {
            let has_it =
                |source: &str| beneath(folder, source).is_some() || folder.contains(&format!("/{source}/_data"));
            mounts.iter().any(|(source, _)| has_it(source))
        };
        let folder =
            records.all("idle_data").find(|folder| !is_in_use(folder) && data.iter().all(|one| one.path != *folder))?;
        let problem = Problem::new(format!("{folder} holds etcd data, and no container runs etcd on it"));
        Some(
            problem.remedy(
                "Start or create the etcd container, for example with `docker compose up -d`, and run this again.",
            ),
        )
    }
}

fn enclosed_data(found: &EtcdInstance) -> Option<Problem> {
    let (folder, Unit { name, .. }) = (found.enclosed_folder()?, found.unit.as_ref()?);
    let problem = Problem::new(format!(
        "{name} does not mount {folder} from a folder on the host, so scaleup can't see its data"
    ));
    Some(problem.remedy(match standalone(name) {
        Some((engine, container)) => format!("Run `{engine} start {container}` there, and run this again."),
        None => format!("If that is a volume which still has the data, start {name} yourself, and run this again."),
    }))
}
