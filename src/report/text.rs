//! Pieces of human output that several reports share.

use std::fmt::Display;

use console::{Alignment, Term, measure_text_width, pad_str, style};

use super::wrap::fold;
use crate::model::{Cluster, ObservedMember};
use crate::plan::quorum::VoterCount;
use crate::problem::Problem;
use crate::wording::{count, joined};

pub const PAUSE: &str = "takes a snapshot first; writes pause while it restarts";

/// The description of one operation in a plan: what it does, its effect, and the notes below it.
pub type Words = (String, String, Vec<String>);

/// Replaces control characters other than newline and tab. Much of what is printed comes from hosts, which must not be
/// able to control the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() && c != '\n' && c != '\t' { '?' } else { c }).collect()
}

pub fn problem(label: impl Display, problem: &Problem) -> String {
    let folded = |text: String| fold(&text, "  ", &Term::stderr());
    let mut lines = vec![folded(format!("{label} {}", printable(&problem.to_string())))];
    lines.extend(
        problem.evidence.iter().map(|line| style(format!("  | {}", printable(line))).dim().for_stderr().to_string()),
    );
    lines.extend(problem.remedy.iter().map(|remedy| folded(format!("  {}", printable(remedy)))));
    lines.join("\n")
}

pub fn voter_count(voter_count: VoterCount, separator: &str) -> String {
    let resilience = if voter_count.has_quorum() {
        format!("tolerates {}", count(voter_count.failures_tolerated(), "failure"))
    } else {
        "NO QUORUM".to_owned()
    };
    format!("{}{separator}{resilience}", count(voter_count.voters, "voter"))
}

pub fn headline(cluster: &Cluster) -> String {
    if cluster.members.is_empty() {
        return "No cluster was found".into();
    }
    let versions: std::collections::BTreeSet<_> =
        cluster.members.iter().filter_map(ObservedMember::status).map(|status| status.version).collect();
    let short_id: String = cluster.id.to_string().chars().take(8).collect();
    let running =
        if versions.is_empty() { "no member answers".into() } else { format!("etcd {}", joined(versions, ", ")) };
    let active = match cluster.known_quorum() {
        Some(_) => voter_count(VoterCount::of(cluster), " · "),
        None => format!("{} · quorum unknown", count(cluster.voters().count(), "voter")),
    };
    format!("Cluster {short_id} · {running} · {active}")
}

/// Returns one line for each row, with the columns lined up.
pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    let width = |column: usize| {
        // A row's last cell doesn't widen its column, since nothing after it needs lining up.
        rows.iter()
            .filter(|row| column + 1 < row.len())
            .filter_map(|row| row.get(column))
            .map(|cell| measure_text_width(cell))
            .max()
            .unwrap_or(0)
    };
    let line = |row: &Vec<String>| {
        joined(row.iter().enumerate().map(|(column, cell)| pad_str(cell, width(column), Alignment::Left, None)), "  ")
    };
    rows.iter().map(|row| line(row).trim_end().to_owned()).collect()
}
