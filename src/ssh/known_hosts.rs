//! Checks a host key against known_hosts. russh's own helper ignores `@revoked` and wildcards.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::hmac;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, PublicKey};
use wildmatch::WildMatch;

use super::config::Config;
use crate::problem::{Problem, Result};
use crate::wording::date;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Known,
    Unknown,
    Changed {
        file: PathBuf,
    },
    Revoked {
        file: PathBuf,
    },
    /// A trusted CA signed the host's certificate, but the certificate is not valid for this host at this time.
    BadCertificate {
        defect: String,
    },
}

#[derive(Clone)]
struct Line {
    file: PathBuf,
    marker: Option<Marker>,
    key: KeyData,
    /// Whether the line matches the host only without its port. It may be about another sshd on that host, so it can
    /// confirm a key, but can't show that a key has changed.
    is_loose: bool,
}

/// The known_hosts lines that apply to one host.
#[derive(Clone, Default)]
pub struct KnownKeys {
    principal: String,
    lines: Vec<Line>,
}

impl KnownKeys {
    pub fn load(config: &Config) -> Result<Self> {
        let mut known = Self { principal: config.principal(), lines: Vec::new() };
        for file in config.user_known_hosts.iter().chain(&config.global_known_hosts) {
            let text = std::fs::read(file).unwrap_or_default();
            known.read(&config.known_hosts_name(), file, &String::from_utf8_lossy(&text));
        }
        for file in &config.revoked_keys {
            known.read_revoked(file).ok_or_else(|| {
                Problem::new(format!("can't read {}, the RevokedHostKeys, as a list of public keys", file.display()))
                    .remedy("A KRL is not supported: list the keys as text, or as @revoked lines in known_hosts.")
            })?;
        }
        Ok(known)
    }

    pub(super) fn read(&mut self, name: &str, file: &Path, text: &str) {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let entries =
            lines.filter_map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ").parse::<Entry>().ok());
        for entry in entries {
            let is_loose = !matches(entry.host_patterns(), name);
            if !is_loose || matches(entry.host_patterns(), &self.principal) {
                let (marker, key) = (entry.marker().copied(), entry.public_key().key_data().clone());
                self.lines.push(Line { file: file.to_owned(), marker, key, is_loose });
            }
        }
    }

    fn read_revoked(&mut self, file: &Path) -> Option<()> {
        let text = std::fs::read_to_string(file).ok()?;
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let key = PublicKey::from_openssh(line).ok()?.key_data().clone();
            self.lines.push(Line { file: file.to_owned(), marker: Some(Marker::Revoked), key, is_loose: false });
        }
        Some(())
    }

    /// Returns the lines with this marker. As in OpenSSH, lines without the port count only if no line matches exactly.
    /// Revocations always count.
    fn marked(&self, marker: Option<Marker>) -> impl Iterator<Item = &Line> {
        let has_exact = self.lines.iter().any(|line| line.marker == marker && !line.is_loose);
        let takes_loose = !has_exact || marker == Some(Marker::Revoked);
        self.lines.iter().filter(move |line| line.marker == marker && (takes_loose || !line.is_loose))
    }

    pub fn has_key_for(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        self.marked(None)
            .map(|line| line.key.algorithm())
            .any(|known| known == *algorithm || is_rsa(&known) && is_rsa(algorithm))
    }

    /// Whether to ask for a host certificate of this key type. If known_hosts has plain keys too, only their types are
    /// asked for: a certificate of another type from an unknown CA would look like a changed key.
    pub fn wants_certificate_for(&self, algorithm: &Algorithm) -> bool {
        self.marked(Some(Marker::CertAuthority)).next().is_some()
            && (self.marked(None).next().is_none() || self.has_key_for(algorithm))
    }

    fn revocation(&self, key: &KeyData) -> Option<Verdict> {
        let line = self.marked(Some(Marker::Revoked)).find(|line| line.key == *key)?;
        Some(Verdict::Revoked { file: line.file.clone() })
    }

    pub fn judge(&self, key: &KeyData) -> Verdict {
        if let Some(verdict) = self.revocation(key) {
            return verdict;
        }
        if self.marked(None).any(|line| line.key == *key) {
            return Verdict::Known;
        }
        let other = self.marked(None).find(|line| !line.is_loose);
        other.map_or(Verdict::Unknown, |line| Verdict::Changed { file: line.file.clone() })
    }

    /// `now` is in Unix time.
    pub fn judge_certificate(&self, certificate: &Certificate, now: u64) -> Verdict {
        let (key, signer) = (certificate.public_key(), certificate.signature_key());
        if let Some(verdict) = self.revocation(key).or_else(|| self.revocation(signer)) {
            return verdict;
        }
        let is_signed_by_known_ca = self.marked(Some(Marker::CertAuthority)).any(|line| line.key == *signer);
        match self.judge(key) {
            by_key if by_key == Verdict::Known || !is_signed_by_known_ca => by_key,
            _ => self.defect(certificate, now).map_or(Verdict::Known, |defect| Verdict::BadCertificate { defect }),
        }
    }

    fn defect(&self, certificate: &Certificate, now: u64) -> Option<String> {
        let (names, day) = (certificate.valid_principals(), |time: u64| date(time.try_into().unwrap_or(i64::MAX)));
        let is_named = names.iter().any(|name| WildMatch::new(&name.to_lowercase()).matches(&self.principal));
        Some(if certificate.verify_signature().is_err() {
            "has a bad signature".into()
        } else if !certificate.cert_type().is_host() || !certificate.critical_options().is_empty() {
            "is not a plain host certificate".into()
        } else if now < certificate.valid_after() {
            format!("is not valid before {}", day(certificate.valid_after()))
        } else if now >= certificate.valid_before() {
            format!("expired on {}", day(certificate.valid_before()))
        } else if names.is_empty() {
            "names no host".into()
        } else if !is_named {
            format!("is for {}", names.join(", "))
        } else {
            return None;
        })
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

    fn judge_as(name: &str, lines: &str) -> Verdict {
        let text = lines.replace("KEY", &key(1).to_openssh().unwrap()).replace("OTHER", &key(2).to_openssh().unwrap());
        let mut known = KnownKeys { principal: "a.example.com".into(), lines: Vec::new() };
        known.read(name, Path::new("f"), &text);
        known.judge(key(1).key_data())
    }

    fn judge(lines: &str) -> Verdict {
        judge_as("a.example.com", lines)
    }

    #[test]
    fn a_line_without_the_port_vouches_and_revokes_but_does_not_dispute() {
        let judge = |lines| judge_as("[a.example.com]:2222", lines);
        assert_eq!(judge("a.example.com KEY"), Verdict::Known);
        assert_eq!(judge("a.example.com OTHER"), Verdict::Unknown);
        assert_eq!(judge("a.example.com KEY\n[a.example.com]:2222 OTHER"), Verdict::Changed { file: "f".into() });
        assert_eq!(judge("[a.example.com]:2222 KEY\n@revoked a.* KEY"), Verdict::Revoked { file: "f".into() });
    }

    #[test]
    fn every_line_about_the_host_counts() {
        assert_eq!(judge("a.example.com OTHER\nb,a.example.com\tKEY note"), Verdict::Known);
        assert_eq!(judge("*.example.com KEY"), Verdict::Known);
        assert_eq!(judge("*.example.com,!a.* KEY\n# a.example.com KEY"), Verdict::Unknown);
        assert_eq!(judge("@cert-authority * KEY"), Verdict::Unknown);
        assert_eq!(judge("#b,a.example.com KEY\n #b,a.example.com OTHER"), Verdict::Unknown);
        assert_eq!(judge("a.example.com OTHER"), Verdict::Changed { file: "f".into() });
        assert_eq!(judge("a.example.com KEY\n@revoked * KEY"), Verdict::Revoked { file: "f".into() });
    }
}
