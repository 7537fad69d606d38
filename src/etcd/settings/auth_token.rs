//! The `auth-token` setting, which for JWT names key files on the member's host.

use crate::etcd::Settings;

const KEY_OPTIONS: [&str; 2] = ["pub-key", "priv-key"];

impl Settings {
    /// Whether etcd uses simple tokens, which each member keeps in memory, and not signed JWTs.
    pub fn has_simple_tokens(&self) -> bool {
        self.get("auth-token").is_none_or(|text| text.split(',').next() == Some("simple"))
    }

    /// Each option of `auth-token` that names a file, with its path.
    pub fn token_key_files(&self) -> Vec<(&str, &str)> {
        self.get("auth-token").unwrap_or_default().split(',').filter_map(key_file).collect()
    }

    /// Replaces the path of each key file in `auth-token` with `place(option, path)`.
    pub fn with_token_key_files(mut self, place: impl Fn(&str, &str) -> String) -> Self {
        let moved = |part: &str| match key_file(part) {
            Some((option, path)) => format!("{option}={}", place(option, path)),
            None => part.to_owned(),
        };
        if let Some(text) = self.get("auth-token").map(|text| text.split(',').map(moved).collect::<Vec<_>>().join(","))
        {
            self.set("auth-token", text);
        }
        self
    }
}

fn key_file(part: &str) -> Option<(&str, &str)> {
    part.split_once('=').filter(|(option, path)| KEY_OPTIONS.contains(option) && !path.is_empty())
}
