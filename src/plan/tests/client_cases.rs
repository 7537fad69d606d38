//! Tests clients in the situations that the exhaustive check's model can't express.

use super::clients::{add_client, url};
use super::model::notation::parse;
use super::*;
use crate::model::clients::{Program, ProgramKind};
use crate::problem::Problem;
use crate::spec::OperationFilter;
use crate::wording::joined;

const THREE: &str = "h1 [etcd] running voter\nh2 [etcd] running voter\nh3 [etcd] running voter";
const REPLACING: &str = "h1 [old_etcd] running voter\nh2 [etcd] running voter\nh3 [etcd] blank host";
const BLANK: &str = "h1 [etcd] blank host\nh2 [etcd] blank host";
const LOOPBACK: &str = "http://127.0.0.1:2379";
const UNKNOWN_URL: &str = "http://192.0.2.99:2379";

struct Case(ClusterSpec, Observation);

impl Case {
    fn new(model: &str, host: &str, entries: &[&str]) -> Self {
        let model = parse(model);
        let mut spec = model.spec();
        for member in spec.members.values_mut() {
            (member.version, member.data_dir) = (model.version().parse().ok(), Some("/data".into()));
        }
        let mut observation = model.observation(&spec);
        let entries = entries.iter().map(|entry| (*entry).to_owned()).collect();
        add_client(&mut spec, &mut observation, host, Program { entries, is_running: true, ..Program::default() });
        Self(spec, observation)
    }

    fn with(mut self, change: impl FnOnce(&mut ClusterSpec)) -> Self {
        change(&mut self.0);
        self
    }

    fn with_program(mut self, change: impl FnOnce(&mut Program)) -> Self {
        let Some(Observed::Known(facts)) = self.1.clients.values_mut().next() else { unreachable!() };
        change(&mut facts.programs[0]);
        self
    }

    fn unseen(mut self) -> Self {
        self.1.clients.values_mut().for_each(|facts| *facts = Observed::Unknown(Problem::new("unreachable")));
        self
    }

    fn outline(&self) -> String {
        let label = |operation: &Operation| format!("{} {}", operation.kind(), operation.subject());
        joined(plan(&self.0, &self.1).unwrap().all_operations().map(label), ", ")
    }

    #[track_caller]
    fn is_refused(&self, cause: &str) {
        let refusal = joined(plan(&self.0, &self.1).unwrap_err().iter().map(Blocker::explain), "; ");
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_client_of_another_cluster_is_moved_only_on_request() {
    let foreign = format!("{THREE}\nh4 [old_etcd] host with foreign data");
    for (model, entries) in [(THREE, &[UNKNOWN_URL][..]), (&foreign, &[&url(3)]), (BLANK, &[UNKNOWN_URL, &url(0)])] {
        let case = Case::new(model, "app", entries);
        case.is_refused("points at another cluster");
        assert!(case.with(|spec| spec.run_options.moves_clients = true).outline().ends_with("repoint app"));
    }
    assert_eq!(Case::new(THREE, "app", &[UNKNOWN_URL, &url(0)]).outline(), "repoint app");
    let unknown_format =
        |program: &mut Program| (program.kind, program.text) = (ProgramKind::Template, Some("old-1".into()));
    Case::new(THREE, "app", &[]).with_program(unknown_format).is_refused("names no member");
}

#[test]
fn a_client_may_await_a_new_cluster_but_not_be_serving_without_it() {
    let case = Case::new(BLANK, "app", &[&url(0)]);
    assert_eq!(case.outline(), "create h1, create h2, repoint app");
    case.with_program(|program| program.health = Some((LOOPBACK.parse().unwrap(), "/".into())))
        .is_refused("is serving");
}

#[test]
fn loopback_and_the_hosts_own_address_are_one_member() {
    Case::new(REPLACING, "h1", &[LOOPBACK, &url(0)])
        .with(|spec| spec.run_options.left_out = [OperationFilter::Clients].into())
        .is_refused("no healthy endpoint");
}

#[test]
fn a_stacked_client_keeps_its_member_unless_it_may_list_the_others() {
    assert_eq!(Case::new(REPLACING, "h2", &[LOOPBACK]).outline(), "join h3, remove h1, retire h1");
    let case = Case::new(REPLACING, "h1", &[LOOPBACK]);
    case.is_refused("it lists only loopback");
    let asked = case.with(|spec| spec.clients.values_mut().for_each(|client| client.lists_all_members = true));
    assert_eq!(asked.outline(), "join h3, repoint h1, remove h1, retire h1");
}

#[test]
fn an_unseen_client_keeps_a_healthy_member_and_holds_up_no_repair() {
    Case::new(REPLACING, "app", &[]).unseen().is_refused("may be a client's only endpoint");
    let outside_limit = Case::new(REPLACING, "app", &[])
        .unseen()
        .with(|spec| spec.run_options.clients_outside_limit = ["app".into()].into());
    assert_eq!(outside_limit.outline(), "join h3, remove h1, retire h1");
    let dead = format!("{THREE}\nh4 [old_etcd] dead voter\nh5 [etcd] blank host");
    assert_eq!(Case::new(&dead, "app", &[]).unseen().outline(), "remove h4, join h5");
    assert_eq!(Case::new(&dead, "app", &[UNKNOWN_URL]).outline(), "remove h4, join h5");
}

#[test]
fn a_bootstrap_member_stays_while_a_client_may_list_it() {
    let case = || {
        Case::new(REPLACING, "app", &[&url(0), &url(1)])
            .with(|spec| spec.leaving.values_mut().for_each(|host| host.is_bootstrap = true))
    };
    assert_eq!(case().outline(), "join h3, repoint app, remove h1, retire h1");
    assert_eq!(case().unseen().outline(), "join h3");
    assert_eq!(case().with(|spec| spec.run_options.clients_outside_limit = ["app".into()].into()).outline(), "join h3");
    case().with(|spec| spec.run_options.left_out = [OperationFilter::Clients].into()).is_refused("must move off");
}

#[test]
fn only_clients_goes_ahead_where_the_rest_is_blocked() {
    let case = Case::new(&format!("{THREE}\nh4 [etcd] unreachable host"), "app", &[&url(0)]);
    case.is_refused("unreachable");
    assert_eq!(
        case.with(|spec| spec.run_options.left_out = OperationFilter::left_out(&[OperationFilter::Clients], &[]))
            .outline(),
        "repoint app"
    );
}

#[test]
fn no_cluster_is_created_under_a_client_that_is_skipped_or_unseen() {
    let case = || Case::new(BLANK, "app", &[UNKNOWN_URL, &url(0)]);
    case()
        .with(|spec| spec.run_options.left_out = [OperationFilter::Clients].into())
        .is_refused("points at another cluster");
    case().unseen().is_refused("can't be inspected");
    assert_eq!(case().unseen().with(|spec| spec.run_options.bootstrap = true).outline(), "create h1, create h2");
}

#[test]
fn a_run_creates_no_second_cluster() {
    Case::new(BLANK, "app", &[&url(0)]).with(|spec| spec.run_state.has_cluster = true).is_refused("etcd");
}

#[test]
fn a_list_that_was_edited_and_never_loaded_is_loaded() {
    let case = Case::new(THREE, "app", &[&url(0), &url(1), &url(2)]);
    assert_eq!(case.outline(), "");
    assert_eq!(case.with_program(|program| program.has_unloaded_list = true).outline(), "repoint app");
}

#[test]
fn a_member_that_a_client_cannot_verify_is_no_endpoint_of_its() {
    let [old, new] = [0, 1].map(|time| crate::pki::Authority::generate(time).unwrap().certificate);
    let mut case = Case::new(REPLACING, "app", &[&url(0), &url(1)])
        .with(|spec| spec.run_options.left_out = [OperationFilter::Clients].into())
        .with_program(|program| program.tls_files.ca = Some("/ca".into()));
    assert_eq!(case.outline(), "join h3, remove h1, retire h1");
    let Some(Observed::Known(client)) = case.1.clients.get_mut("app") else { unreachable!() };
    client.details.certificates.insert("/ca".into(), vec![old.clone()]);
    for (host, ca) in [("h1", old), ("h2", new)] {
        let Some(Observed::Known(member)) = case.1.hosts.get_mut(host) else { unreachable!() };
        member.client.chain = vec![ca];
    }
    case.is_refused("no healthy endpoint");
}
