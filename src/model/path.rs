//! Paths on a host, which are text: the operator's machine may be of another kind.

pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

pub fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What follows `folder` in a path that is in it, or is it.
pub fn beneath<'p>(path: &'p str, folder: &str) -> Option<&'p str> {
    path.strip_prefix(folder).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn absolute(path: &str, working_folder: &str) -> String {
    let full = if path.starts_with('/') { path.to_owned() } else { format!("{working_folder}/{path}") };
    full.split('/').filter(|part| !part.is_empty() && *part != ".").flat_map(|part| ["/", part]).collect()
}
