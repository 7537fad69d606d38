//! Reads and edits the etcd section of kubeadm's stored configuration.

use yaml_serde::{Mapping, Value};

use crate::etcd::Settings;
use crate::model::clients::edit::http_endpoints;
use crate::model::clients::settings::KUBEADM_TLS_KEYS;
use crate::model::clients::{Program, Syntax, TlsFiles};
use crate::problem::{Problem, Result};

pub const DATA_KEY: &str = "ClusterConfiguration";

/// The etcd section of the stored configuration.
#[derive(Clone, Debug, Default)]
pub struct StoredEtcd {
    /// The ConfigMap's UID, which is the same on every control-plane host of one Kubernetes cluster.
    pub uid: String,
    /// The external etcd's endpoints and TLS files, in the form of a client. It has no entries if etcd is stacked.
    pub external: Program,
    pub image_repository: Option<String>,
    pub image_tag: Option<String>,
    pub extra_args: Settings,
}

/// A change to the etcd section of the stored configuration. The serialized field names are public.
#[derive(Clone, Debug, Default)]
pub struct StoredEtcdChange {
    /// The new endpoints, or empty for no change. Setting them turns a stacked etcd into an external one.
    pub endpoints: Vec<String>,
    /// If true, `endpoints` are for the API server's events, and nothing else changes.
    pub is_for_events: bool,
    pub tls_files: TlsFiles,
    pub image_repository: Option<String>,
    pub image_tag: Option<String>,
    /// The arguments to set. An empty value removes the argument.
    pub extra_args: Settings,
}

impl StoredEtcdChange {
    pub fn is_empty(&self) -> bool {
        self.endpoints.is_empty()
            && self.image_repository.is_none()
            && self.image_tag.is_none()
            && self.extra_args.iter().next().is_none()
    }

    /// Returns `text` with this change applied. kubeadm writes the text itself, so it has no comments or style to keep.
    pub fn applied_to(&self, text: &str) -> Result<String> {
        if self.is_for_events {
            return Syntax::EventsOverride.rewrite(text, &self.endpoints).map_err(Problem::new);
        }
        let mut configuration = parse(text)?;
        let map_at = |value: &Value| value.as_mapping().cloned().unwrap_or_default();
        let (kind, section) = if self.endpoints.is_empty() {
            let is_list =
                configuration["apiVersion"].as_str().is_none_or(|version| version >= "kubeadm.k8s.io/v1beta4");
            ("local", self.local(map_at(&configuration["etcd"]["local"]), is_list))
        } else {
            ("external", self.external(map_at(&configuration["etcd"]["external"])))
        };
        configuration["etcd"] = Mapping::from_iter([(kind.into(), section.into())]).into();
        yaml_serde::to_string(&configuration).map_err(Problem::new)
    }

    fn external(&self, mut external: Mapping) -> Mapping {
        let list = |key: &str| external.get(key).map(texts_of).unwrap_or_default();
        let (old, old_http) = (list("endpoints"), list("httpEndpoints"));
        if !old_http.is_empty() {
            external.insert("httpEndpoints".into(), http_endpoints(&old, &old_http, &self.endpoints).into());
        }
        external.insert("endpoints".into(), self.endpoints.clone().into());
        for (key, path) in KUBEADM_TLS_KEYS.into_iter().zip(self.tls_files.paths()) {
            if let Some(path) = path {
                external.insert(key.into(), path.as_str().into());
            }
        }
        external
    }

    fn local(&self, mut local: Mapping, is_list: bool) -> Mapping {
        for (key, value) in [("imageRepository", &self.image_repository), ("imageTag", &self.image_tag)] {
            local.extend(value.as_deref().map(|value| (key.into(), value.into())));
        }
        if self.extra_args.iter().next().is_none() {
            return local;
        }
        let mut all = local.get("extraArgs").map(arguments).unwrap_or_default();
        for (name, value) in self.extra_args.iter() {
            all.retain(|(own, _)| own != name);
            all.extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
        }
        let item = |(name, value): (String, String)| {
            Mapping::from_iter([("name".into(), name.into()), ("value".into(), value.into())])
        };
        let extra_args = if is_list {
            all.into_iter().map(item).collect::<Vec<_>>().into()
        } else {
            all.into_iter().map(|(name, value)| (name.into(), value.into())).collect::<Mapping>().into()
        };
        local.insert("extraArgs".into(), extra_args);
        local
    }
}

pub fn parse(text: &str) -> Result<Value> {
    let configuration = yaml_serde::from_str(text).ok().filter(Value::is_mapping);
    configuration.ok_or_else(|| Problem::new(format!("the {DATA_KEY} in kubeadm-config is not a YAML map")))
}

pub fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

pub fn texts_of(list: &Value) -> Vec<String> {
    list.as_sequence().into_iter().flatten().filter_map(text_of).collect()
}

/// Reads `extraArgs`, which is a map before kubeadm's v1beta4, and a list of names and values from then on.
pub fn arguments(extra_args: &Value) -> Vec<(String, String)> {
    let of_map = extra_args.as_mapping().into_iter().flatten();
    let of_list = extra_args.as_sequence().into_iter().flatten().map(|item| (&item["name"], &item["value"]));
    of_map.chain(of_list).filter_map(|(name, value)| text_of(name).zip(text_of(value))).collect()
}
