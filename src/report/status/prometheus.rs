//! The status in Prometheus's text format. The metrics' names are public.

use super::{MemberStatus, Status};
use crate::backup::BackupStatus;
use crate::etcd::Alarm;
use crate::plan::ClientStatus;
use crate::report::set_aside::size_of;
use crate::spec::ClusterName;
use crate::wording::joined;

type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

fn flag(is_so: bool) -> Option<f64> {
    Some(u8::from(is_so).into())
}

const OF_CLUSTER: [Gauge<Status>; 7] = [
    ("has_quorum", "Whether a majority of the voters is healthy", |status| flag(status.has_quorum?)),
    ("quorum_known", "Whether scaleup could tell if there is quorum", |status| flag(status.has_quorum.is_some())),
    ("voters", "Members that vote", |status| Some(status.voters as f64)),
    ("failures_tolerated", "How many more voters can fail without losing quorum", |status| {
        Some(status.failures_tolerated? as f64)
    }),
    ("warnings", "Number of warnings from scaleup status", |status| Some(status.warnings.len() as f64)),
    ("holds", "Hosts that a guard holds", |status| Some(status.holds.len() as f64)),
    ("data_agrees", "Whether the members hold the same data", |status| flag(status.verification.as_ref()?.agree)),
];

/// A time that is not known is 0, so that an alert on its age also fires when there has never been a backup.
const OF_BACKUP: [Gauge<BackupStatus>; 5] = [
    ("store_readable", "Whether the backup store can be read", |backup| flag(backup.is_readable)),
    ("timestamp_seconds", "The time up to which the cluster's data is saved", |backup| {
        Some(backup.last_backup.unwrap_or(0) as f64)
    }),
    ("revision", "The last revision that is known to be saved", |backup| Some(backup.last_revision? as f64)),
    ("verification_timestamp_seconds", "When the backup was last verified", |backup| {
        Some(backup.last_verification.unwrap_or(0) as f64)
    }),
    ("verification_passed", "Whether the last verification passed", |backup| flag(backup.verification_passed?)),
];

const OF_MEMBER: [Gauge<MemberStatus>; 11] = [
    ("healthy", "Whether the member serves reads and writes", |member| flag(member.healthy?)),
    ("health_known", "Whether scaleup could tell if the member is healthy", |member| flag(member.healthy.is_some())),
    ("is_leader", "Whether the member is the leader", |member| member.healthy.and(flag(member.role == "leader"))),
    ("is_learner", "Whether the member is a learner", |member| flag(member.role == "learner")),
    ("lag_entries", "Committed log entries that the member has yet to apply", |member| Some(member.lag? as f64)),
    ("db_bytes", "The size of the member's database file", |member| Some(member.db_bytes? as f64)),
    ("db_used_bytes", "How much of the database file holds data", |member| Some(member.db_used_bytes? as f64)),
    ("quota_bytes", "The database size at which writes are refused", |member| Some(member.quota_bytes? as f64)),
    ("wal_sync_seconds", "The 99th percentile of the member's WAL sync time", |member| member.wal_sync_seconds),
    ("commit_seconds", "The 99th percentile of the member's database commit time", |member| member.commit_seconds),
    ("certificates_expiry_timestamp_seconds", "When the first of the member's certificates expires", |member| {
        Some(member.certificates_expire? as f64)
    }),
];

const OF_CLIENT: [Gauge<ClientStatus>; 4] = [
    ("running", "Whether the client is running, or keeps trying to start", |client| flag(client.running)),
    ("reaches_etcd", "Whether the client reports that it reaches etcd", |client| flag(client.reaches_etcd?)),
    ("list_is_current", "Whether the client's endpoints match the voters", |client| flag(client.list_is_current?)),
    ("certificate_expiry_timestamp_seconds", "When the client's certificate for etcd expires", |client| {
        Some(client.certificate_expires? as f64)
    }),
];

/// A metric's value, with the labels that tell it apart from the others of its cluster.
type Sample = (Vec<(&'static str, String)>, f64);

/// A cluster's name, if the metrics give it, and its status, if a cluster was found.
pub type NamedStatus<'a> = (Option<&'a ClusterName>, Option<&'a Status>);

/// Formats one metric for all clusters, since the format allows no other metric in between.
pub fn family<T: Copy>(
    name: &str,
    help: &str,
    clusters: &[(Option<&ClusterName>, T)],
    samples: impl Fn(T) -> Vec<Sample>,
) -> String {
    let mut lines = String::new();
    for (cluster, status) in clusters {
        for (own_labels, value) in samples(*status) {
            let labels = cluster.map(|cluster| ("cluster", cluster.to_string())).into_iter().chain(own_labels);
            let labels = joined(labels.map(|(key, text)| format!("{key}=\"{}\"", escaped(&text))), ",");
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            lines += &format!("scaleup_{name}{labels} {value}\n");
        }
    }
    if lines.is_empty() {
        lines
    } else {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        format!("# HELP scaleup_{name} {help}.\n# TYPE scaleup_{name} {kind}\n{lines}")
    }
}

fn escaped(text: &str) -> String {
    text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, "?")
}

fn unlabelled(value: Option<f64>) -> Vec<Sample> {
    value.map(|value| (Vec::new(), value)).into_iter().collect()
}

fn members_labels(member: &MemberStatus) -> Vec<(&'static str, String)> {
    vec![
        ("host", member.host.clone().unwrap_or_default()),
        ("name", member.name.clone()),
        ("id", member.id.to_string()),
    ]
}

fn clients_labels(client: &ClientStatus) -> Vec<(&'static str, String)> {
    vec![("host", client.host.clone()), ("program", client.program.to_string()), ("file", client.file.clone())]
}

/// Formats the metrics. If a cluster was not found, its `scaleup_healthy` is 0. That must be written too, or monitoring
/// would take the last good file for the current state.
pub fn metrics(clusters: &[NamedStatus<'_>], now: i64) -> String {
    let mut text = family("status_timestamp_seconds", "When these metrics were written", clusters, |_| {
        unlabelled(Some(now as f64))
    });
    text += &family("healthy", "Whether all is well", clusters, |status| {
        unlabelled(flag(status.is_some_and(|status| status.healthy)))
    });
    for (name, help, value) in OF_CLUSTER {
        text += &family(name, help, clusters, |status| unlabelled(status.and_then(value)));
    }
    text += &family("alarm", "Whether the alarm is active", clusters, |status| {
        let sample =
            |kind: Alarm| Some((vec![("alarm", kind.to_string())], flag(status?.alarms.as_ref()?.contains(&kind))?));
        [Alarm::NoSpace, Alarm::Corrupt].into_iter().filter_map(sample).collect()
    });
    text += &family("set_aside_bytes", "The size of what scaleup has set aside on the host", clusters, |status| {
        let hosts = status.iter().flat_map(|status| &status.set_aside);
        hosts.map(|(host, items)| (vec![("host", host.clone())], size_of(items) as f64)).collect()
    });
    for (name, help, value) in OF_BACKUP {
        text += &family(&format!("backup_{name}"), help, clusters, |status| {
            unlabelled(status.and_then(|status| value(status.backup.as_ref()?)))
        });
    }
    for (name, help, value) in OF_MEMBER {
        text += &family(&format!("member_{name}"), help, clusters, |status| {
            let members = status.iter().flat_map(|status| &status.members);
            members.filter_map(|member| Some((members_labels(member), value(member)?))).collect()
        });
    }
    for (name, help, value) in OF_CLIENT {
        text += &family(&format!("client_{name}"), help, clusters, |status| {
            let clients = status.iter().flat_map(|status| &status.clients);
            clients.filter_map(|client| Some((clients_labels(client), value(client)?))).collect()
        });
    }
    text
}
