//! Compresses with zstd and then encrypts with age, so that the stock programs can undo both.

use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use age::{DecryptError, Decryptor, Encryptor, IdentityFile};
use hyper::body::Bytes;
use tokio::sync::mpsc::{Receiver, Sender};

use crate::input::read_text;
use crate::problem::{Problem, Result};
use crate::spec::{BackupSpec, Recipient};

pub const DAMAGED: &str = "backup_damaged";
pub const WRONG_KEY: &str = "backup_wrong_key";
const COMPRESSION_LEVEL: i32 = 3;
/// The most that an object may hold if it is decoded in memory.
const LARGEST_DECODED_BYTES: u64 = 512 << 20;

type Identities = Vec<Box<dyn age::Identity + Send + Sync>>;

#[derive(Clone)]
pub struct Keys {
    recipients: Vec<Recipient>,
    identity_file: Option<PathBuf>,
    /// The identity file is read only when it is needed, since a machine that only saves may not have it.
    identities: Arc<OnceLock<Result<Identities>>>,
}

pub fn damaged(error: impl std::fmt::Display) -> Problem {
    Problem::new(format!("is damaged: {error}")).with_code(DAMAGED)
}

/// Whether the problem is an object that is damaged or missing, and not a store that can't be reached or a wrong key.
pub fn is_damage(problem: &Problem) -> bool {
    problem.code == Some(DAMAGED)
}

impl Keys {
    pub fn of(spec: &BackupSpec) -> Self {
        Self {
            recipients: spec.recipients.clone(),
            identity_file: spec.identity_file.clone(),
            identities: Arc::default(),
        }
    }

    pub fn encrypts(&self) -> bool {
        !self.recipients.is_empty()
    }

    pub fn encode(&self, plain: impl Read, output: impl Write) -> io::Result<()> {
        if !self.encrypts() {
            return compress(plain, output)?.flush();
        }
        let recipients = self.recipients.iter().map(|recipient| -> &dyn age::Recipient {
            match recipient {
                Recipient::PostQuantum(key) => &**key,
                Recipient::Age(key) => key,
                Recipient::Ssh(key) => key,
            }
        });
        let encrypting = Encryptor::with_recipients(recipients).map_err(io::Error::other)?.wrap_output(output)?;
        compress(plain, encrypting)?.finish()?.flush()
    }

    pub fn encode_bytes(&self, plain: &[u8]) -> Result<Vec<u8>> {
        let mut encoded = Vec::new();
        self.encode(plain, &mut encoded).map_err(|error| Problem::new(format!("can't be encrypted: {error}")))?;
        Ok(encoded)
    }

    pub fn decode<'r>(&self, encoded: impl Read + 'r, is_encrypted: bool) -> Result<Box<dyn Read + 'r>> {
        if !is_encrypted {
            return Ok(Box::new(zstd::Decoder::new(encoded).map_err(damaged)?));
        }
        let identities = self.identities()?.iter().map(|identity| &**identity as &dyn age::Identity);
        let decrypted = Decryptor::new_buffered(BufReader::new(encoded)).and_then(|file| file.decrypt(identities));
        match decrypted {
            Ok(compressed) => Ok(Box::new(zstd::Decoder::new(compressed).map_err(damaged)?)),
            Err(DecryptError::NoMatchingKeys) => Err(Problem::new("is not encrypted to any key in the identity file")
                .remedy("Set etcd_backup_identity_file to the private key of one of its recipients.")
                .with_code(WRONG_KEY)),
            Err(error) => Err(damaged(error)),
        }
    }

    pub fn decode_bytes(&self, encoded: &[u8], is_encrypted: bool) -> Result<Vec<u8>> {
        let mut plain = Vec::new();
        self.decode(encoded, is_encrypted)?.take(LARGEST_DECODED_BYTES).read_to_end(&mut plain).map_err(damaged)?;
        Ok(plain)
    }

    /// Whether the identity file can be read, but has no key for what is encrypted now.
    pub fn has_wrong_identity(&self) -> bool {
        let is_unreadable = |test: Vec<u8>| self.decode_bytes(&test, true).is_err();
        self.encrypts() && self.identities().is_ok() && self.encode_bytes(b"test").is_ok_and(is_unreadable)
    }

    pub fn identities(&self) -> Result<&Identities> {
        let Some(path) = &self.identity_file else {
            return Err(Problem::new("the backup is encrypted, and there is no private key to read it with")
                .remedy("Set etcd_backup_identity_file to the file with the age or SSH private key.")
                .with_code(WRONG_KEY));
        };
        self.identities.get_or_init(|| load_identities(path)).as_ref().map_err(Problem::clone)
    }
}

fn compress<W: Write>(mut plain: impl Read, output: W) -> io::Result<W> {
    let mut compressing = zstd::Encoder::new(output, COMPRESSION_LEVEL)?;
    compressing.include_checksum(true)?;
    io::copy(&mut plain, &mut compressing)?;
    compressing.finish()
}

fn load_identities(path: &Path) -> Result<Identities> {
    let placed =
        |problem: Problem| problem.at(path.display()).remedy("Correct etcd_backup_identity_file.").with_code(WRONG_KEY);
    let text = read_text(path).map_err(placed)?.replace("\r\n", "\n");
    match age::ssh::Identity::from_buffer(text.as_bytes(), None) {
        Ok(key @ age::ssh::Identity::Unencrypted(_)) => return Ok(vec![Box::new(key)]),
        Ok(age::ssh::Identity::Encrypted(_)) => {
            let remedy = "Use a copy of the key with no passphrase, which `ssh-keygen -p -N '' -f COPY` makes.";
            return Err(placed(Problem::new("is an SSH key with a passphrase").remedy(remedy)));
        }
        _ => {}
    }
    let identities = IdentityFile::from_buffer(text.as_bytes()).ok().and_then(|file| file.into_identities().ok());
    let no_key = || placed(Problem::new("holds no age key, and no ed25519 or RSA SSH private key"));
    identities.filter(|identities| !identities.is_empty()).ok_or_else(no_key)
}

/// Lets a blocking thread read what async code sends.
pub struct ChunkReader<T> {
    chunks: Receiver<T>,
    unread: Bytes,
}

impl<T> ChunkReader<T> {
    pub fn new(chunks: Receiver<T>) -> Self {
        Self { chunks, unread: Bytes::new() }
    }
}

impl<T: Into<Bytes>> Read for ChunkReader<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            let Some(chunk) = self.chunks.blocking_recv() else { return Ok(0) };
            self.unread = chunk.into();
        }
        let part = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}

/// Lets a blocking thread write what async code receives.
pub struct ChunkWriter(pub Sender<Vec<u8>>);

impl Write for ChunkWriter {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(chunk.to_vec()).map(|()| chunk.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
