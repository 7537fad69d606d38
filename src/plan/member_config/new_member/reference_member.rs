//! An etcd that a newcomer's settings are taken from.

use crate::etcd::{Settings, Version};
use crate::model::EtcdInstance;
use crate::plan::member_config::copy_layout::{NewcomerIdentity, introduce};
use crate::plan::member_config::substitute::Substitutions;
use crate::plan::membership::classify::{CurrentMember, ReachableHost};

/// A member, or the one that the newcomer's own host used to run.
pub struct ReferenceMember<'a> {
    pub host: ReachableHost<'a>,
    pub instance: &'a EtcdInstance,
    pub settings: Settings,
    pub version: Option<Version>,
    /// From its names and addresses to the newcomer's.
    pub substitutions: Substitutions,
}

impl<'a> ReferenceMember<'a> {
    pub fn new(host: ReachableHost<'a>, instance: &'a EtcdInstance, newcomer: &NewcomerIdentity<'_>) -> Self {
        let mut substitutions = Substitutions::default();
        introduce(&mut substitutions, host, instance, newcomer);
        Self { host, instance, settings: instance.settings(), version: host.facts.version(), substitutions }
    }

    pub fn of_member(member: &CurrentMember<'a>, newcomer: &NewcomerIdentity<'_>) -> Self {
        Self { version: Some(member.version), ..Self::new(member.host, member.instance, newcomer) }
    }

    /// Where its host has a path that its settings name. Returns `None` if only its container has it.
    pub fn host_path(&self, path: &str) -> Option<String> {
        let inside = self.instance.absolute(path);
        match &self.instance.unit {
            Some(unit) => unit.host_path(&inside),
            None => Some(inside),
        }
    }

    /// The path that its `key` names, if there is no file there.
    pub fn missing_file(&self, key: &str) -> Option<&str> {
        self.settings
            .get(key)
            .filter(|_| self.host.facts.installer_files.missing_files.iter().any(|missing| missing == key))
    }
}

/// All that one newcomer takes after.
pub struct ReferenceMembers<'a> {
    /// What it ran as a member, if it is being rebuilt and its config has survived.
    pub own: Option<ReferenceMember<'a>>,
    pub members: Vec<ReferenceMember<'a>>,
    /// The member whose settings a newcomer gets.
    pub model: ReferenceMember<'a>,
    /// The member whose paths it gets, which runs etcd as the newcomer will if any does.
    pub like: ReferenceMember<'a>,
}

impl<'a> ReferenceMembers<'a> {
    /// It gets a listener or a path if each of these has it.
    pub fn sharers(&self) -> &[ReferenceMember<'a>] {
        match &self.own {
            Some(own) => std::slice::from_ref(own),
            None if self.members.is_empty() => std::slice::from_ref(&self.model),
            None => &self.members,
        }
    }

    pub fn all_have(&self, key: &str) -> bool {
        self.sharers().iter().all(|reference| reference.settings.get(key).is_some())
    }
}
