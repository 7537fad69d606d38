//! Rewrites the text of one member's files for another member, by replacing names, addresses and paths.

use std::cmp::Reverse;

/// Words that are never replaced. A host may have such a name, but so may any program, file or option.
const COMMON_WORDS: [&str; 24] = [
    "etcd",
    "default",
    "server",
    "peer",
    "client",
    "ca",
    "member",
    "admin",
    "node",
    "master",
    "main",
    "docker",
    "podman",
    "host",
    "local",
    "localhost",
    "root",
    "data",
    "system",
    "control",
    "kube",
    "kubernetes",
    "origin",
    "openshift",
];

#[derive(Default)]
pub struct Substitutions(Vec<(String, String)>);

impl Substitutions {
    /// Adds a substitution. When several match, the longest wins, and among equals the first that was added.
    pub fn replace(&mut self, from: impl ToString, to: impl ToString) {
        let from = from.to_string();
        if !from.is_empty() && !COMMON_WORDS.contains(&from.as_str()) && from.parse::<u64>().is_err() {
            self.0.push((from, to.to_string()));
            self.0.sort_by_key(|(from, _)| Reverse(from.len()));
        }
    }

    /// Applies the substitutions to whole words only, so `h1` doesn't match in `h10`.
    pub fn apply(&self, text: &str) -> String {
        let (mut result, mut rest, mut is_in_word) = (String::new(), text, false);
        while let Some(next) = rest.chars().next() {
            let matching = self.0.iter().filter(|_| !is_in_word).find_map(|(from, to)| {
                let after = rest.strip_prefix(from.as_str())?;
                (!after.starts_with(char::is_alphanumeric)).then_some((to.as_str(), after))
            });
            let (piece, after) = matching.unwrap_or(rest.split_at(next.len_utf8()));
            result.push_str(piece);
            (rest, is_in_word) = (after, piece.ends_with(char::is_alphanumeric));
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_change_once_and_common_ones_never() {
        let mut substitutions = Substitutions::default();
        for (from, to) in [("h1", "h2"), ("h2", "x"), ("192.0.2.1", "192.0.2.9"), ("etcd", "y"), ("/d/h1", "/d/h1")] {
            substitutions.replace(from, to);
        }
        assert_eq!(
            substitutions.apply("member-h1.pem h10 ah1 é 192.0.2.1:1 192.0.2.11 /bin/etcd /d/h1/x"),
            "member-h2.pem h10 ah1 é 192.0.2.9:1 192.0.2.11 /bin/etcd /d/h1/x"
        );
    }
}
