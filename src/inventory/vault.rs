//! Ansible Vault's formats 1.1 and 1.2: AES-256 in counter mode under an HMAC, with keys from PBKDF2.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use aws_lc_rs::cipher::{AES_256, DecryptingKey, DecryptionContext, UnboundCipherKey};
use aws_lc_rs::{hmac, pbkdf2};
use data_encoding::HEXLOWER_PERMISSIVE;
use secrecy::{ExposeSecret, ExposeSecretMut, SecretSlice};

use super::subprocess::{Program, is_program};
use crate::input;
use crate::input::vault_mask;
use crate::problem::{Problem, Result};

/// The code of the problem that a vault can't be decrypted.
pub const VAULT_LOCKED: &str = "vault_locked";
pub const HEADER: &str = "$ANSIBLE_VAULT;";
const ITERATIONS: NonZeroU32 = NonZeroU32::MIN.saturating_add(9_999);

type Secret = SecretSlice<u8>;

/// The vault passwords. Failing to get a password is an error only when something needs to be decrypted.
#[derive(Default)]
pub struct Vault {
    passwords: Vec<Secret>,
    missing: Vec<Problem>,
    opened: Mutex<HashMap<String, Secret>>,
}

struct Envelope {
    salt: Vec<u8>,
    signature: Vec<u8>,
    ciphertext: Vec<u8>,
}

impl Vault {
    pub fn add_password(&mut self, password: Result<Vec<u8>>) {
        match password {
            Ok(password) => self.passwords.push(password.into()),
            Err(problem) => self.missing.push(problem),
        }
    }

    /// The file holds the password, or is a program that prints it.
    pub fn add_password_file(&mut self, path: &Path) {
        let password = if is_program(path) {
            let is_client = path.file_stem().is_some_and(|stem| stem.as_encoded_bytes().ends_with(b"-client"));
            let arguments: &[&str] = if is_client { &["--vault-id", "default"] } else { &[] };
            Program::confidential(path).output(arguments).map(|output| trimmed(&output, b"\r\n"))
        } else {
            input::read_bytes(path).map(|content| trimmed(&content, b" \t\r\n\x0b\x0c"))
        };
        let empty = || Problem::new("gives an empty password").at(path.display());
        self.add_password(password.and_then(|password| if password.is_empty() { Err(empty()) } else { Ok(password) }));
    }

    pub(super) fn decrypt(&self, text: &str) -> Result<Secret> {
        let locked = |why: &str| {
            let remedy = "Give the vault's password with --vault-password-file FILE or --ask-vault-pass.";
            Problem::new(format!("can't decrypt: {why}")).remedy(remedy).with_code(VAULT_LOCKED)
        };
        let envelope = Envelope::parse(text).map_err(locked)?;
        self.passwords.iter().find_map(|password| envelope.open(password)).ok_or_else(|| {
            match (self.missing.first(), self.passwords.is_empty()) {
                (Some(problem), _) => locked(&format!("no vault password: {problem}")),
                (None, true) => locked("no vault password was given"),
                (None, false) => locked("the vault password is wrong, or the encrypted text was altered"),
            }
        })
    }

    /// Decrypts a `!vault` value for an expansion, and registers the text to be masked in the output.
    pub(super) fn reveal(&self, text: &str) -> Result<String> {
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        let plain = match opened.get(text) {
            Some(plain) => plain.clone(),
            None => {
                let plain = self.decrypt(text)?;
                opened.entry(text.to_owned()).or_insert(plain).clone()
            }
        };
        let plain = String::from_utf8_lossy(plain.expose_secret());
        vault_mask::add_secret(&plain);
        Ok(plain.into_owned())
    }
}

fn trimmed(bytes: &[u8], blanks: &[u8]) -> Vec<u8> {
    let is_kept = |byte: &u8| !blanks.contains(byte);
    let ends = bytes.iter().position(is_kept).zip(bytes.iter().rposition(is_kept));
    ends.map(|(first, last)| bytes[first..=last].to_vec()).unwrap_or_default()
}

impl Envelope {
    /// Parses a header line and a body in hex. The body decodes to three lines, each in hex again: the salt, the HMAC
    /// and the ciphertext. The vault ID in a 1.2 header is only a hint, and is ignored.
    fn parse(text: &str) -> Result<Self, &'static str> {
        const DAMAGED: &str = "the encrypted text is cut short or damaged";
        let (header, body) = text.trim_start().split_once('\n').ok_or(DAMAGED)?;
        let fields: Vec<&str> = header.strip_prefix(HEADER).ok_or(DAMAGED)?.trim().split(';').collect();
        if !matches!(fields[..], ["1.1" | "1.2", "AES256", ..]) {
            return Err("only vault formats 1.1 and 1.2 with AES256 are supported");
        }
        let from_hex = |hex: &[u8]| HEXLOWER_PERMISSIVE.decode(hex).map_err(|_| DAMAGED);
        let lines = from_hex(body.replace(char::is_whitespace, "").as_bytes())?;
        let parts = lines.splitn(3, |byte| *byte == b'\n').map(from_hex).collect::<Result<Vec<_>, _>>()?;
        let [salt, signature, ciphertext] = parts.try_into().map_err(|_| DAMAGED)?;
        Ok(Self { salt, signature, ciphertext })
    }

    fn open(&self, password: &Secret) -> Option<Secret> {
        let mut keys = Secret::from(vec![0; 80]);
        let algorithm = pbkdf2::PBKDF2_HMAC_SHA256;
        pbkdf2::derive(algorithm, ITERATIONS, &self.salt, password.expose_secret(), keys.expose_secret_mut());
        let (cipher_key, rest) = keys.expose_secret().split_at(32);
        let (signing_key, counter) = rest.split_at(32);
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, signing_key), &self.ciphertext, &self.signature).ok()?;

        let cipher = DecryptingKey::ctr(UnboundCipherKey::new(&AES_256, cipher_key).ok()?).ok()?;
        let mut padded = Secret::from(self.ciphertext.clone());
        let padded =
            cipher.decrypt(padded.expose_secret_mut(), DecryptionContext::Iv128(counter.try_into().ok()?)).ok()?;
        let length = padded.len().checked_sub(usize::from(*padded.last()?))?;
        Some(padded[..length].to_vec().into())
    }
}
