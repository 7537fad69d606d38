//! Keeps apart the output of the clusters that one command covers.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use serde_json::json;

use super::{Format, Printout, Report};
use crate::spec::ClusterName;

impl Report {
    /// From now on, the JSON and the metrics name this cluster. It is the only one that the command covers.
    pub fn name_cluster(&self, name: &ClusterName) {
        self.cluster.get_or_init(|| name.clone());
    }

    pub fn cluster(&self) -> Option<&ClusterName> {
        self.cluster.get()
    }

    /// Returns a report for one of several clusters. All its output names that cluster.
    pub fn for_cluster(&self, name: &ClusterName) -> Self {
        let held = Rc::new(RefCell::new(None));
        Self { cluster: OnceCell::from(name.clone()), is_one_of_several: true, held, ..self.clone() }
    }

    /// Holds the output back until `release`, so that clusters which are worked on at once are printed one by one.
    pub fn hold(&self) {
        self.held.replace(Some(Vec::new()));
    }

    pub fn release(&self) {
        self.held.take().into_iter().flatten().for_each(|printout| self.emit(printout));
    }

    /// Puts the cluster's name in front of human output, if the command covers several.
    pub(super) fn with_cluster(&self, text: String) -> String {
        match self.cluster.get() {
            Some(cluster) if self.is_one_of_several && !text.is_empty() => {
                format!("[{cluster}] {}", text.trim_start_matches('\n'))
            }
            _ => text,
        }
    }

    pub fn empty_line(&self) {
        if self.format == Format::Human {
            self.emit(Printout::Stdout(String::new()));
        }
    }

    /// Says that the progress which follows is this cluster's.
    pub fn begins_changes(&self) {
        self.aside("cluster_started", json!({}), "Carrying out the plan.".into());
    }

    /// Ends the JSON of a command that covered several clusters. Human output needs no closing line.
    pub fn all_finished(&self, has_changed: bool, has_plan: bool, exit_status: u8) {
        let unless_changed = if has_plan { "planned" } else { "unchanged" };
        let result = if has_changed { "changed" } else { unless_changed };
        if self.format == Format::Json {
            self.result("finished", json!({ "result": result, "exit_status": exit_status }), String::new);
        }
    }
}
