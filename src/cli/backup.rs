//! The command line of `backup`, and the choice of a point in time.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::{Sources, examples};

#[derive(Subcommand)]
pub enum BackupCommand {
    /// Show the times and revisions that can be restored, and any gaps
    #[command(after_help = examples::BACKUP)]
    List {
        #[command(flatten)]
        sources: Sources,
    },
    /// Rehearse a restore, and check that the result is what the cluster held
    #[command(after_help = examples::BACKUP)]
    Verify {
        #[command(flatten)]
        point: PointInTime,
        #[command(flatten)]
        sources: Sources,
    },
    /// Write an ordinary snapshot from the backup, without connecting to any host
    #[command(after_help = examples::BACKUP)]
    Export {
        /// Where to write the snapshot. One that is there already is kept under another name
        file: PathBuf,
        /// Write the CA next to the snapshot, as FILE.ca.crt and FILE.ca.key
        #[arg(long)]
        with_ca: bool,
        #[command(flatten)]
        point: PointInTime,
        #[command(flatten)]
        sources: Sources,
    },
}

#[derive(Args, Default, PartialEq, Eq)]
#[command(next_help_heading = "Point in the backup [default: the latest]")]
pub struct PointInTime {
    /// The last point at or before this time, such as 2027-01-31T14:05:00Z or '10m ago'
    #[arg(long, value_name = "TIME", value_parser = unix_milliseconds, conflicts_with = "at_revision")]
    pub at_time: Option<i64>,
    /// Exactly this revision
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(1..i64::MAX))]
    pub at_revision: Option<i64>,
    /// Look only in this timeline, by its number in `backup list`
    #[arg(long, value_name = "N")]
    pub timeline: Option<u32>,
}

/// A time with no zone is refused, since a wrong guess would restore data that is hours off.
fn unix_milliseconds(text: &str) -> Result<i64, String> {
    let text = text.trim();
    let moment = match text.strip_suffix(" ago") {
        Some(duration) => super::duration(duration).ok().map(|duration| OffsetDateTime::now_utc() - duration),
        None => OffsetDateTime::parse(&text.replace(" UTC", "Z"), &Rfc3339).ok(),
    };
    let wrong = || "use a time with seconds and a zone, such as 2027-01-31T14:05:00Z or 2027-01-31T15:05:00+01:00, or '10m ago'";
    moment.map(|moment| (moment.unix_timestamp_nanos() / 1_000_000) as i64).ok_or_else(|| wrong().to_owned())
}
