//! Paths on a host. They are handled as strings, since the operator's machine may have another kind of path.

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns the rest of `path` after `folder`, or `None` unless `path` is that folder or is inside it.
pub fn beneath<'p>(path: &'p str, folder: &str) -> Option<&'p str> {
    path.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn absolute(path: &str, working_folder: &str) -> String {
    let full = if path.starts_with('/') { path.to_owned() } else { format!("{working_folder}/{path}") };
    full.split('/').filter(|part| !part.is_empty() && *part != ".").flat_map(|part| ["/", part]).collect()
}
