//! What must hold in every simulated run, whatever fails. These are judged from the world, never from scaleup's word.

use std::collections::BTreeSet;

use super::world::World;
use crate::etcd::ClusterId;

#[derive(Clone, Default)]
pub struct Checks {
    pub violations: Vec<String>,
    /// Whether the client writes before each change. A write puts the commit index on disk, which can hide a mistake.
    pub is_client_idle: bool,
    /// A restore gives up this cluster. It may be stopped, and its writes since the snapshot may be lost.
    pub replaced_cluster: Option<ClusterId>,
    /// The hosts that the job's hosts were copied from. Their cluster keeps running beside the job's.
    pub originals: Vec<usize>,
    /// A host has died during the current task. The task may have checked quorum just before, and is not to blame.
    pub has_unseen_fault: bool,
    /// Whether this run has had etcd make a change, or has started or stopped a member.
    pub has_changed_cluster: bool,
    /// Whether the operator has been told that the job is done. After that, nobody would repeat its flags.
    pub is_reported_done: bool,
    /// Whether the operator has been told that a host needs another run, because it could not be retired or a recovery left
    /// it out.
    pub is_told_to_run_again: bool,
    current_change: String,
    had_quorum: bool,
    voters_before: usize,
}

impl World {
    pub fn violate(&mut self, violation: String) {
        if !self.checks.violations.contains(&violation) {
            self.checks.violations.push(violation);
        }
    }

    fn leaders_but_the_originals(&self) -> Vec<usize> {
        self.leaders().into_iter().filter(|host| !self.checks.originals.contains(host)).collect()
    }

    pub fn check_single_leader(&mut self) {
        if let [one, other, ..] = self.leaders_but_the_originals()[..] {
            let [one, other] = [one, other].map(|host| &self.machines[host].name);
            self.violate(format!("{one} and {other} lead two clusters at once"));
        }
    }

    pub fn begin_change(&mut self, description: String) {
        if !self.checks.is_client_idle {
            self.write();
        }
        let processes = || self.machines.iter().flat_map(|machine| &machine.process);
        let is_replaced = processes().any(|process| Some(process.cluster) == self.checks.replaced_cluster);
        let newest = processes().max_by_key(|process| process.state.applied);
        self.checks.voters_before = newest.map_or(0, |process| process.state.voters().count());
        self.checks.had_quorum = self.has_quorum() && !is_replaced;
        self.checks.current_change = description;
    }

    /// No change may cost the cluster its quorum. With one or two voters, etcd leaves no other way to restart or defragment
    /// a member, or to add a voter, so that is allowed once a snapshot has been saved.
    pub fn check_quorum_is_kept(&mut self) {
        let has_snapshot = self.machines.iter().any(|machine| !machine.snapshot_files.is_empty());
        let is_unavoidable =
            ["service.sh", "Defragment", "MemberAdd"].iter().any(|name| self.checks.current_change.starts_with(name));
        let is_excused =
            self.checks.has_unseen_fault || is_unavoidable && self.checks.voters_before <= 2 && has_snapshot;
        if self.checks.had_quorum && !self.has_quorum() && !is_excused {
            self.violate(format!("{} cost the cluster its quorum", self.checks.current_change));
        }
    }

    /// No change may leave a client with a list that has no member in it.
    pub fn check_clients_have_members(&mut self) {
        let Some(leader) = self.leaders().first().map(|host| self.process(*host)) else { return };
        let urls: Vec<&String> = leader.state.voters().flat_map(|voter| &voter.client_urls).collect();
        let has_no_member = |endpoints: &str| !urls.iter().any(|url| endpoints.contains(*url));
        let stranded = self.machines.iter().find(|one| one.client_endpoints.as_deref().is_some_and(has_no_member));
        if let Some(machine) = stranded {
            self.violate(format!("{} left the client on {} with no member", self.checks.current_change, machine.name));
        }
    }

    /// Checks that the cluster can do without a member for a moment, as while that is defragmented.
    pub fn check_pause_of(&mut self, host: usize) {
        let mut without = self.clone();
        without.power_off(host);
        without.check_quorum_is_kept();
        self.checks.violations = without.checks.violations;
    }

    fn runs_a_member(&self, host: usize) -> bool {
        let is_listed = |id| self.machines.iter().flat_map(|one| &one.process).any(|one| one.peers().contains_key(id));
        let process = self.machines[host].process.as_ref();
        process.is_some_and(|process| !process.data_dir.ends_with("/scaleup-trial") && is_listed(&process.id))
    }

    pub fn stop_on_request(&mut self, host: usize) {
        self.checks.has_changed_cluster |= self.runs_a_member(host);
        self.stop_etcd(host);
        self.check_quorum_is_kept();
    }

    pub fn start_on_request(&mut self, host: usize) {
        let was_running = self.machines[host].process.is_some();
        self.start_etcd(host);
        self.checks.has_changed_cluster |= !was_running && self.runs_a_member(host);
    }

    /// Checks the end of a job: exactly `members` vote and are healthy, and each has every acknowledged write.
    pub fn check_finished(&self, members: &[usize]) -> Result<(), String> {
        let require = |holds: bool, fault: String| if holds { Ok(()) } else { Err(fault) };
        let leader = *self.leaders_but_the_originals().first().ok_or("there is no leader")?;
        let listed = &self.process(leader).state.members;
        require(listed.len() == members.len(), format!("the members are {:?}", listed.values()))?;
        for (host, machine) in self
            .machines
            .iter()
            .enumerate()
            .filter(|(host, machine)| machine.is_on && !self.checks.originals.contains(host))
        {
            let name = &machine.name;
            if !members.contains(&host) {
                require(machine.process.is_none() && !machine.is_enabled, format!("{name} is not out of service"))?;
                continue;
            }
            let process = machine.process.as_ref().ok_or(format!("etcd is down on {name}"))?;
            require(process.is_voter() && process.leader == Some(leader), format!("{name} is no healthy voter"))?;
            require(machine.is_enabled, format!("etcd would not start at boot on {name}"))?;
            require(!machine.member_data().has_wrong_value, format!("{name} has a wrong value"))?;
            let stored: BTreeSet<u32> = process.state.keys.writes.iter().map(|(_, number)| *number).collect();
            let kept = self.acknowledged.iter().filter(|(_, cluster)| Some(*cluster) != self.checks.replaced_cluster);
            let lost = kept.filter(|(number, _)| !stored.contains(number)).count();
            require(lost == 0, format!("{name} has lost {lost} acknowledged writes"))?;
        }
        Ok(())
    }

    /// Returns the marks that are on the hosts, as `HOST:PATH`.
    pub fn marks(&self) -> Vec<String> {
        let hosts = self.machines.iter().filter(|machine| machine.is_on);
        hosts.flat_map(|host| host.files_under("/var/lib/").map(|path| format!("{}:{path}", host.name))).collect()
    }
}
