//! The members that a new member's settings are copied from.

use crate::etcd::{Settings, Version};
use crate::model::EtcdInstance;
use crate::plan::member_config::copy_layout::{NewMemberIdentity, introduce};
use crate::plan::member_config::substitute::Substitutions;
use crate::plan::membership::classify::{CurrentMember, ReachableHost};

/// An etcd to copy settings from: a current member, or the one that the new member's own host used to run.
pub struct ReferenceMember<'a> {
    pub host: ReachableHost<'a>,
    pub instance: &'a EtcdInstance,
    pub settings: Settings,
    pub version: Option<Version>,
    /// Turns this member's names and addresses into the new member's.
    pub substitutions: Substitutions,
}

impl<'a> ReferenceMember<'a> {
    pub fn new(host: ReachableHost<'a>, instance: &'a EtcdInstance, new_member: &NewMemberIdentity<'_>) -> Self {
        let mut substitutions = Substitutions::default();
        introduce(&mut substitutions, host, instance, new_member);
        Self { host, instance, settings: instance.settings(), version: host.facts.version(), substitutions }
    }

    pub fn of_member(member: &CurrentMember<'a>, new_member: &NewMemberIdentity<'_>) -> Self {
        Self { version: Some(member.version), ..Self::new(member.host, member.instance, new_member) }
    }

    /// Translates a path in this member's settings into the path on its host. Returns `None` if the path exists only in
    /// its container.
    pub fn host_path(&self, path: &str) -> Option<String> {
        let inside = self.instance.absolute(path);
        match &self.instance.unit {
            Some(unit) => unit.host_path(&inside),
            None => Some(inside),
        }
    }

    /// Returns the path that the setting `key` names, if no file exists there.
    pub fn missing_file(&self, key: &str) -> Option<&str> {
        self.settings
            .get(key)
            .filter(|_| self.host.facts.installer_files.missing_files.iter().any(|missing| missing == key))
    }
}

/// All the members that one new member copies from.
pub struct ReferenceMembers<'a> {
    /// The etcd that the new member's host ran as a member, if it is being rebuilt and its config has survived.
    pub own: Option<ReferenceMember<'a>>,
    pub members: Vec<ReferenceMember<'a>>,
    /// The member whose settings a new member gets.
    pub reference_member: ReferenceMember<'a>,
    /// The member whose paths the new member gets. It has the new member's runtime, if any member does.
    pub like: ReferenceMember<'a>,
}

impl<'a> ReferenceMembers<'a> {
    /// Returns the members that must all have a listener or a path for the new member to get it.
    pub fn sharers(&self) -> &[ReferenceMember<'a>] {
        match &self.own {
            Some(own) => std::slice::from_ref(own),
            None if self.members.is_empty() => std::slice::from_ref(&self.reference_member),
            None => &self.members,
        }
    }

    pub fn all_have(&self, key: &str) -> bool {
        self.sharers().iter().all(|reference| reference.settings.get(key).is_some())
    }
}
