//! The manifests that guard node drains.

use minijinja::Value;

use super::Playbooks;
use crate::plan::DrainGuard;
use crate::problem::Result;

impl Playbooks {
    pub fn drain_manifests(&self, guard: &DrainGuard) -> Result<String> {
        self.templates
            .render("etcd-guard.yaml.j2", &minijinja::context! { guard => Value::from(minijinja::value::Serde(guard)) })
    }
}
