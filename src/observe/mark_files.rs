//! Finds this cluster's marks on a host, where another cluster on the same host may have marks too.
//!
//! An etcd on the default port keeps its marks at their usual paths, and any other etcd in a folder named after its client
//! port. The first release used the usual paths for every etcd, so a mark there belongs to the etcd that it describes.

use std::collections::BTreeMap;

use crate::etcd::{Role, Url};
use crate::model::path::name_of;
use crate::model::{BasicFacts, CaRotation, EtcdInstance, KeptV2Keys, OwedComparison, Rolling, StoredFile, Unfinished};
use crate::pki::Certificate;
use crate::spec::MemberSpec;

const MARKS_OF_ONE_CLUSTER: [&str; 4] = [Unfinished::PATH, Rolling::PATH, CaRotation::PATH, OwedComparison::PATH];

type Files = BTreeMap<String, StoredFile>;

pub struct MarkFiles<'a> {
    basic_facts: &'a BasicFacts,
    spec: &'a MemberSpec,
    /// The client port that tells this cluster's marks from the others'.
    port: u16,
}

fn path_for_port(usual: &str, port: u16) -> String {
    format!("/var/lib/scaleup/port-{port}/{}", name_of(usual))
}

fn client_port(instance: &EtcdInstance) -> u16 {
    instance.settings().local_url(Role::Client).map_or(Role::Client.default_port(), |url| url.port)
}

impl<'a> MarkFiles<'a> {
    pub fn new(basic_facts: &'a BasicFacts, spec: &'a MemberSpec) -> Self {
        let beside_others = basic_facts.instance.as_ref().filter(|_| !basic_facts.other_instances.is_empty());
        let port = spec.client_port.or(beside_others.map(client_port)).unwrap_or(Role::Client.default_port());
        Self { basic_facts, spec, port }
    }

    /// Returns every path that must be read.
    pub fn candidates(&self) -> Vec<String> {
        let own = MARKS_OF_ONE_CLUSTER.iter().flat_map(|usual| [(*usual).to_owned(), path_for_port(usual, self.port)]);
        let others =
            self.basic_facts.other_instances.iter().map(|other| path_for_port(CaRotation::PATH, client_port(other)));
        own.chain(others).collect()
    }

    /// Returns the path at which this cluster has each mark, or is to write it, by the mark's usual path.
    pub fn paths(&self, files: &Files) -> BTreeMap<String, String> {
        let mut paths = BTreeMap::new();
        for usual in MARKS_OF_ONE_CLUSTER {
            let own = path_for_port(usual, self.port);
            let is_at_usual_path = match files.get(usual) {
                _ if files.contains_key(&own) => false,
                Some(file) => self.is_ours(usual, &file.content, files),
                None => self.port == Role::Client.default_port(),
            };
            if usual == Unfinished::PATH && !is_at_usual_path {
                paths.insert(KeptV2Keys::PATH.to_owned(), path_for_port(KeptV2Keys::PATH, self.port));
            }
            paths.insert(usual.to_owned(), if is_at_usual_path { usual.to_owned() } else { own });
        }
        paths
    }

    /// Returns the CA rotation that another cluster on this host has begun, if any.
    pub fn rotation_of_another(&self, files: &Files) -> Option<CaRotation> {
        let own = self.paths(files).remove(CaRotation::PATH);
        let rotations = files.iter().filter(|(path, _)| name_of(path) == name_of(CaRotation::PATH));
        let mut others = rotations.filter(|(path, _)| Some(*path) != own.as_ref());
        others.find_map(|(_, file)| CaRotation::parse(&file.content))
    }

    /// Whether the mark at a usual path is this cluster's.
    fn is_ours(&self, usual: &str, content: &[u8], files: &Files) -> bool {
        let BasicFacts { instance, other_instances, .. } = self.basic_facts;
        let ports = if usual == Unfinished::PATH { ports_in(content) } else { Vec::new() };
        let is_about = |instance: &EtcdInstance| match usual {
            Rolling::PATH => Rolling::parse(content)
                .is_some_and(|mark| [mark.before.unit, mark.after.unit].contains(&instance.label())),
            CaRotation::PATH => {
                CaRotation::parse(content).is_some_and(|mark| trusted_by(instance, files).contains(&mark.new))
            }
            _ => ports.contains(&client_port(instance)),
        };
        let is_default = self.port == Role::Client.default_port();
        if other_instances.iter().any(is_about) {
            // If the mark fits both, as when they share a CA, it belongs to the etcd whose usual path that is.
            return is_default && instance.iter().any(is_about);
        }
        let is_alone = instance.is_some() && other_instances.is_empty() && self.spec.ports_of_other_clusters.is_empty();
        is_default || instance.iter().any(is_about) || ports.contains(&self.port) || is_alone && ports.is_empty()
    }
}

/// Returns the client ports of the members that an unfinished run has recorded.
fn ports_in(content: &[u8]) -> Vec<u16> {
    let mark = Unfinished::parse(content).unwrap_or_default();
    let urls = mark.former_members().flat_map(|(_, member)| member.client_urls);
    urls.filter_map(|url| url.parse::<Url>().ok()).map(|url| url.port).collect()
}

pub fn trusted_by(instance: &EtcdInstance, files: &Files) -> Vec<Certificate> {
    let read = |path: String| Certificate::parse_all(&files.get(&path)?.content).ok();
    instance.tls_files("trusted-ca-file").into_iter().filter_map(read).flatten().collect()
}
