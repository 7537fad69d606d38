//! An etcd that a newcomer's settings are taken from.

use crate::etcd::{Settings, Version};
use crate::model::Installation;
use crate::plan::member_config::copy_layout::{Heir, introduce};
use crate::plan::member_config::substitute::Rehoming;
use crate::plan::membership::classify::{Candidate, Settled};

/// A member, or the one that the newcomer's own host used to run.
pub struct Example<'a> {
    pub host: Candidate<'a>,
    pub installation: &'a Installation,
    pub settings: Settings,
    pub version: Option<Version>,
    /// From its names and addresses to the newcomer's.
    pub rehoming: Rehoming,
}

impl<'a> Example<'a> {
    pub fn new(host: Candidate<'a>, installation: &'a Installation, heir: &Heir<'_>) -> Self {
        let mut rehoming = Rehoming::default();
        introduce(&mut rehoming, host, installation, heir);
        Self { host, installation, settings: installation.settings(), version: host.facts.version(), rehoming }
    }

    pub fn of_member(member: &Settled<'a>, heir: &Heir<'_>) -> Self {
        Self { version: Some(member.version), ..Self::new(member.host, member.installation, heir) }
    }

    /// Where its host has a path that its settings name. Returns `None` if only its container has it.
    pub fn host_path(&self, path: &str) -> Option<String> {
        let inside = self.installation.absolute(path);
        match &self.installation.unit {
            Some(unit) => unit.host_path(&inside),
            None => Some(inside),
        }
    }

    /// The path that its `key` names, if there is no file there.
    pub fn missing_file(&self, key: &str) -> Option<&str> {
        self.settings.get(key).filter(|_| self.host.facts.companions.missing_files.iter().any(|missing| missing == key))
    }
}

/// All that one newcomer takes after.
pub struct Examples<'a> {
    /// What it ran as a member, if it is being rebuilt and its config has survived.
    pub own: Option<Example<'a>>,
    pub members: Vec<Example<'a>>,
    /// The member whose settings a newcomer gets.
    pub model: Example<'a>,
    /// The member whose paths it gets, which runs etcd as the newcomer will if any does.
    pub like: Example<'a>,
}

impl<'a> Examples<'a> {
    /// It gets a listener or a path if each of these has it.
    pub fn sharers(&self) -> &[Example<'a>] {
        match &self.own {
            Some(own) => std::slice::from_ref(own),
            None if self.members.is_empty() => std::slice::from_ref(&self.model),
            None => &self.members,
        }
    }

    pub fn all_have(&self, key: &str) -> bool {
        self.sharers().iter().all(|example| example.settings.get(key).is_some())
    }
}
