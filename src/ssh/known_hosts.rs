//! Judges a host key. russh's own helper ignores `@revoked` and wildcards.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::hmac;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use russh::keys::{Algorithm, PublicKey};
use wildmatch::WildMatch;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Known,
    Unknown,
    Changed { file: PathBuf },
    Revoked { file: PathBuf },
}

/// The lines that are about one host.
#[derive(Clone, Default)]
pub struct KnownKeys(Vec<(PathBuf, Entry)>);

impl KnownKeys {
    pub fn load<'a>(name: &str, files: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let mut known = Self::default();
        for file in files {
            known.read(name, file, &String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()));
        }
        known
    }

    fn read(&mut self, name: &str, file: &Path, text: &str) {
        let entries =
            text.lines().filter_map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").parse::<Entry>().ok());
        self.0
            .extend(entries.filter(|entry| matches(entry.host_patterns(), name)).map(|entry| (file.to_owned(), entry)));
    }

    fn plain(&self) -> impl Iterator<Item = &(PathBuf, Entry)> {
        self.0.iter().filter(|(_, entry)| entry.marker().is_none())
    }

    pub fn has_key_for(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        self.plain()
            .map(|(_, entry)| entry.public_key().algorithm())
            .any(|known| known == *algorithm || is_rsa(&known) && is_rsa(algorithm))
    }

    pub fn judge(&self, key: &PublicKey) -> Verdict {
        let is_same = |entry: &Entry| entry.public_key().key_data() == key.key_data();
        if let Some((file, _)) =
            self.0.iter().find(|(_, entry)| entry.marker() == Some(&Marker::Revoked) && is_same(entry))
        {
            return Verdict::Revoked { file: file.clone() };
        }
        if self.plain().any(|(_, entry)| is_same(entry)) {
            return Verdict::Known;
        }
        self.plain().next().map_or(Verdict::Unknown, |(file, _)| Verdict::Changed { file: file.clone() })
    }
}

fn matches(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), name.as_bytes(), hash).is_ok()
        }
        HostPatterns::Patterns(patterns) => {
            let fits = |pattern: &str| WildMatch::new(&pattern.to_lowercase()).matches(name);
            patterns.iter().any(|pattern| fits(pattern))
                && !patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
        }
    }
}

pub fn remember(file: &Path, name: &str, key: &PublicKey) -> std::io::Result<()> {
    if let Some(folder) = file.parent() {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let unfinished_line = std::fs::read(file).is_ok_and(|bytes| bytes.last().is_some_and(|byte| *byte != b'\n'));
    let key = key.to_openssh().map_err(std::io::Error::other)?;
    let line = format!("{}{name} {key}\n", if unfinished_line { "\n" } else { "" });
    std::fs::OpenOptions::new().append(true).create(true).open(file)?.write_all(line.as_bytes())
}

#[cfg(test)]
mod tests {
    use russh::keys::ssh_key::private::Ed25519Keypair;

    use super::*;

    fn key(seed: u8) -> PublicKey {
        Ed25519Keypair::from_seed(&[seed; 32]).public.into()
    }

    fn judge(lines: &str) -> Verdict {
        let text = lines.replace("KEY", &key(1).to_openssh().unwrap()).replace("OTHER", &key(2).to_openssh().unwrap());
        let mut known = KnownKeys::default();
        known.read("a.example.com", Path::new("f"), &text);
        known.judge(&key(1))
    }

    #[test]
    fn every_line_about_the_host_counts() {
        assert_eq!(judge("a.example.com OTHER\nb,a.example.com\tKEY note"), Verdict::Known);
        assert_eq!(judge("*.example.com KEY"), Verdict::Known);
        assert_eq!(judge("*.example.com,!a.* KEY\n# a.example.com KEY"), Verdict::Unknown);
        assert_eq!(judge("@cert-authority * KEY"), Verdict::Unknown);
        assert_eq!(judge("a.example.com OTHER"), Verdict::Changed { file: "f".into() });
        assert_eq!(judge("a.example.com KEY\n@revoked * KEY"), Verdict::Revoked { file: "f".into() });
    }
}
