//! What a playbook is expected to do on one host. The serialized field names are public.

use serde::Serialize;
use similar::TextDiff;

use crate::model::redaction::without_secrets;
use crate::plan::OperationKind;

#[derive(Serialize)]
pub struct Preview {
    #[serde(rename = "operation")]
    pub operation_kind: OperationKind,
    pub host: String,
    #[serde(skip)]
    pub update_number: usize,
    pub tasks: Vec<String>,
    pub files: Vec<FileChange>,
}

#[derive(Serialize)]
pub struct FileChange {
    pub path: String,
    pub is_new: bool,
    /// A unified diff. Certificates and keys have none.
    pub diff: Option<String>,
}

impl FileChange {
    /// Describes a change to a file. If `after` is `None`, the change has no diff.
    pub fn of(path: String, before: Option<&[u8]>, after: Option<&[u8]>) -> Self {
        let diff = after.map(|after| {
            let [before, after] = [before.unwrap_or_default(), after].map(without_secrets);
            TextDiff::from_lines(&before, &after).unified_diff().context_radius(2).to_string()
        });
        Self { path, is_new: before.is_none(), diff }
    }
}
