//! The manifests that guard node drains.

use crate::engine::Playbooks;
use crate::input::jinja::Scope;
use crate::plan::DrainGuard;
use crate::problem::Result;

impl Playbooks {
    pub fn drain_manifests(&self, guard: &DrainGuard) -> Result<String> {
        self.templates.render("etcd-guard.yaml.j2", &Scope::default().with("guard", guard))
    }
}
