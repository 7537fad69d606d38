//! What `render` wrote, or would write.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::Report;
use super::plan::file_change;
use super::text::printable;
use crate::engine::FileChange;

impl Report {
    /// `kept` is the folder that replaced or withdrawn files were moved to.
    pub fn rendered(&self, changes: &[FileChange], withdrawn: &[PathBuf], kept: Option<&Path>, is_held_back: bool) {
        let withdrawn: Vec<String> = withdrawn.iter().map(|path| path.display().to_string()).collect();
        let kept = kept.map(|folder| folder.display().to_string());
        let fields = json!({ "files": changes, "withdrawn": withdrawn, "old_files": kept, "written": !is_held_back });
        self.result("rendered", fields, || {
            let mut lines: Vec<String> = changes.iter().flat_map(file_change).collect();
            lines.extend(withdrawn.iter().map(|path| format!("remove {}", printable(path))));
            lines.extend(lines.is_empty().then(|| "Nothing to do. The trees are up to date.".to_owned()));
            lines.extend(kept.iter().map(|folder| format!("The old files are in {}.", printable(folder))));
            lines.join("\n")
        });
    }
}
