//! What the command line asks for, beyond the inventory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use super::{Chore, Kind, Purpose, SuppliedAuthority};
use crate::etcd::Member;
use crate::etcd::snapshot::Verifier;
use crate::problem::{Problem, Result};

const CHUNK_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, Default)]
pub struct Orders {
    /// Hosts whose data is given up, healthy or not. The wanted ones are rebuilt.
    pub replace: BTreeSet<String>,
    pub prune: bool,
    pub new_ca: bool,
    /// The operator vouches that no cluster is on the hosts that can't be seen.
    pub bootstrap: bool,
    /// An earlier part of this run has created or found the cluster, so there must be no second one.
    pub has_cluster: bool,
    /// By `--only` and `--skip`.
    pub left_out: BTreeSet<Kind>,
    /// An earlier part of this run has seen to the bootstrap host's pods.
    pub has_placed_pods: bool,
    /// The etcd hosts that `--limit` leaves out. They are looked at, and not changed.
    pub spared: BTreeSet<String>,
    /// The same, of the client hosts.
    pub spared_clients: BTreeSet<String>,
    /// Clients that point at another cluster are pointed at this one.
    pub moves_clients: bool,
    /// Hosts, or members that are no listed host.
    pub assume_dead: BTreeSet<String>,
    pub goal: Goal,
    /// Takes the place of the goal.
    pub chore: Option<Chore>,
    /// The turns that earlier parts of this run have taken, by host. None is taken twice.
    pub rolled: BTreeSet<(String, Purpose)>,
    /// Healthy members are inspected too, whether or not anything is to be done to them.
    pub inspects_all: bool,
    /// By host, as an earlier part of this run saw them.
    pub former_members: BTreeMap<String, Member>,
}

#[derive(Clone, Debug, Default)]
pub enum Goal {
    #[default]
    Converge,
    Recover,
    Restore(SnapshotFile),
    /// Converge after one of those two, leaving out the hosts that are still down.
    Regrow(Vec<SuppliedAuthority>),
}

/// One that was whole when it was opened.
#[derive(Clone, Debug)]
pub struct SnapshotFile {
    pub path: PathBuf,
    pub bytes: u64,
    pub modified: i64,
    pub sha256: String,
    /// What `snapshot --with-ca` left beside it.
    pub authorities: Vec<SuppliedAuthority>,
}

impl Orders {
    /// Once a recovery or a restore has brought a member back.
    pub fn turn_to_regrowing(&mut self) {
        if matches!(self.goal, Goal::Restore(_)) {
            // Their data has gone already, and the restored member's must stay.
            self.replace.clear();
        }
        if self.goal.starts_over() {
            self.goal = Goal::Regrow(self.goal.saved_authorities().to_vec());
        }
    }
}

impl Goal {
    /// Whether every member is about to be stopped.
    pub fn starts_over(&self) -> bool {
        matches!(self, Self::Recover | Self::Restore(_))
    }

    pub fn saved_authorities(&self) -> &[SuppliedAuthority] {
        match self {
            Self::Restore(SnapshotFile { authorities, .. }) | Self::Regrow(authorities) => authorities,
            Self::Converge | Self::Recover => &[],
        }
    }
}

impl SnapshotFile {
    pub fn open(path: &Path) -> Result<Self> {
        let bad = |problem: Problem| {
            problem.at(path.display()).remedy("Use a file from `scaleup snapshot` or `etcdctl snapshot save`.")
        };
        let metadata = path.metadata().map_err(|error| bad(unreadable(error)))?;
        if !metadata.is_file() {
            return Err(bad(Problem::new("is not a file")));
        }
        let mut verifier = Verifier::default();
        Self::chunks(path)
            .and_then(|mut chunks| chunks.try_for_each(|chunk| chunk.map(|chunk| verifier.feed(&chunk))))
            .map_err(bad)?;
        let sha256 = verifier.stated_hash();
        let bytes = verifier.finish().map_err(|fault| bad(Problem::new(fault)))?;
        let age = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let saved = Self::authority_files(path).into_iter().filter(|[certificate, _]| certificate.exists());
        Ok(Self {
            path: path.to_owned(),
            bytes,
            sha256,
            modified: age.and_then(|age| age.as_secs().try_into().ok()).unwrap_or(0),
            authorities: saved
                .map(|[certificate, key]| SuppliedAuthority::load(&certificate, &key))
                .collect::<Result<_>>()?,
        })
    }

    pub fn chunks(path: &Path) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<>> {
        let file = std::fs::File::open(path).map_err(unreadable)?;
        Ok(std::iter::from_fn(move || {
            let mut chunk = Vec::new();
            let read = (&file).take(CHUNK_BYTES).read_to_end(&mut chunk);
            read.map(|length| (length > 0).then_some(chunk)).map_err(unreadable).transpose()
        }))
    }

    /// The certificate and key of the clients' CA, and of the peers' where that is another.
    pub fn authority_files(path: &Path) -> [[PathBuf; 2]; 2] {
        ["ca", "peer-ca"].map(|stem| ["crt", "key"].map(|ending| path.with_added_extension(format!("{stem}.{ending}"))))
    }
}

fn unreadable(error: std::io::Error) -> Problem {
    Problem::new(format!("can't be read: {error}"))
}
