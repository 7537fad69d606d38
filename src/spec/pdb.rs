//! What the inventory says of the manifests that guard node drains. Only `guard --manifests` reads it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::reader::Reader;
use super::{ClusterSpec, reader, variables as var};
use crate::input::Value;
use crate::inventory::{HostScope, Inventory};
use crate::problem::{Problem, Result};

/// The image only has to keep running, since the kubelet does the probing.
const DEFAULT_IMAGE: &str = "registry.k8s.io/pause:3.10";
const DEFAULT_NAMESPACE: &str = "kube-system";

#[derive(Clone, Debug, Default)]
pub struct PdbSpec {
    pub image: String,
    pub namespace: String,
    /// The Kubernetes node name of each host whose node is not named after its hostname.
    pub nodes: BTreeMap<String, String>,
}

impl PdbSpec {
    pub fn read(inventory: &Arc<Inventory>, spec: &ClusterSpec) -> Result<Self, Vec<Problem>> {
        let scopes: Vec<HostScope> = spec.hosts().filter_map(|(host, _)| HostScope::new(inventory, host)).collect();
        let mut reader = Reader::default();
        let image = reader.shared(&scopes, var::GUARD_IMAGE, |value| reader::word(value, "an image name", "._-:/@"));
        let namespace = reader.shared(&scopes, var::GUARD_NAMESPACE, namespace);
        let node = |scope: &HostScope| {
            let name = reader.get(scope, var::GUARD_NODE, |value| reader::word(value, "a node's name", "._-"))?;
            Some((scope.host().to_owned(), name))
        };
        let nodes = scopes.iter().filter_map(node).collect();
        let (image, namespace) = (image.unwrap_or(DEFAULT_IMAGE.into()), namespace.unwrap_or(DEFAULT_NAMESPACE.into()));
        reader.finish(Self { image, namespace, nodes })
    }
}

fn namespace(value: &Value) -> Result<String> {
    let is_label = |text: &str| {
        text.len() <= 63
            && text.trim_matches('-') == text
            && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    reader::parsed(value, "a namespace of lowercase letters, digits and -", |text| {
        is_label(text).then(|| text.to_owned())
    })
}
