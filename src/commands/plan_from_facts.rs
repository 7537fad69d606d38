//! `--dry-run --facts FILE`: makes a plan from what `gather` observed, without connecting to any host.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use flate2::read::GzDecoder;

use super::gather::{FACTS_FILE, FOLDER};
use super::{Exit, Stop, dry_exit};
use crate::cli::Options;
use crate::formats::facts_file;
use crate::input::MAX_FILE_BYTES;
use crate::problem::Problem;
use crate::reconcile::Ending;
use crate::report::Report;
use crate::spec::ClusterSpec;
use crate::{input, plan};

/// The most that is unpacked from an archive, which also holds logs. The facts take about 20 kB for each host.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(super) fn run(file: &Path, mut spec: ClusterSpec, options: &Options, report: &Report) -> Result<Exit, Stop> {
    let facts = facts_in(file, &spec).map_err(|error| Problem::new(format!("can't be read: {error}")));
    let mut observation = facts
        .and_then(|facts| input::decode(&facts))
        .and_then(|facts| facts_file::read(facts.as_bytes(), &spec))
        .map_err(|problem| {
            let remedy = format!("Name an archive that `scaleup gather` wrote, or the {FACTS_FILE} in it.");
            Stop::mistaken(problem.at(file.display()).remedy(remedy))
        })?;
    report.warnings(&plan::settle_spares(&mut spec, &mut observation));
    if let Some(resumption) = plan::resume(&spec, &observation) {
        report.warnings(&resumption.notices);
        spec.run_options = resumption.run_options;
    }
    let plan = plan::respect_holds(plan::plan(&spec, &observation), &observation, &[]).map_err(Stop::blocked)?;
    report.plan(&plan.cluster_in(&observation), &plan, &[], false);
    report.warnings(&plan.warnings);
    if options.diff || options.verbose > 0 {
        report.warnings(&[Problem::new(
            "a plan made with --facts lists no tasks and no files, because that needs a connection to the hosts",
        )]);
    }
    let exit = dry_exit(options, !plan.is_empty());
    report.ending(if plan.is_empty() { Ending::NoMaintenanceDue } else { Ending::DryRun }, exit.status());
    Ok(exit)
}

/// The archive of an inventory with several clusters has a folder for each. Any other archive has the facts of one cluster,
/// which is not an events cluster unless `--cluster` says so.
fn facts_in(file: &Path, spec: &ClusterSpec) -> std::io::Result<Vec<u8>> {
    let whole = |source: &mut dyn Read| {
        let mut content = Vec::new();
        source.take(MAX_FILE_BYTES + 1).read_to_end(&mut content).map(|_| content)
    };
    let mut file = BufReader::new(std::fs::File::open(file)?);
    if !file.fill_buf()?.starts_with(&GZIP_MAGIC) {
        return whole(&mut file);
    }
    let mut archive = tar::Archive::new(GzDecoder::new(file).take(MAX_UNPACKED_BYTES));
    // Read raw entries, since the tar library would otherwise load a long name of any size into memory.
    for entry in archive.entries()?.raw(true) {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let folder = path.parent().unwrap_or(&path);
        let is_own = if folder.parent().is_some_and(|above| above.ends_with(FOLDER)) {
            folder.ends_with(spec.name.as_str())
        } else {
            !spec.run_options.follows_main_cluster
        };
        if entry.header().entry_type().is_file() && path.ends_with(FACTS_FILE) && is_own {
            return whole(&mut entry);
        }
    }
    Err(std::io::Error::other(format!("the archive contains no {FACTS_FILE} for the cluster {}", spec.name)))
}
