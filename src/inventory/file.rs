//! A file of the inventory, which may be encrypted as a whole.

use std::path::Path;

use secrecy::ExposeSecret;

use super::model::Variables;
use super::vault::{HEADER, Vault};
use crate::input;
use crate::input::{Origin, yaml};
use crate::problem::{Problem, Result};

pub struct Document {
    pub text: String,
    pub origin: Origin,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { text: input::read_text(path)?, origin: Origin::new(&path.display().to_string()) })
    }

    pub fn decrypted(self, vault: &Vault) -> Result<Self> {
        if !self.text.trim_start().starts_with(HEADER) {
            return Ok(self);
        }
        let text = vault.decrypt(&self.text).and_then(|plain| input::decode(plain.expose_secret()));
        let text = text.map_err(|problem| problem.at(&self.origin))?;
        Ok(Self { text, origin: Origin { is_secret: true, ..self.origin } })
    }

    pub fn variables(&self) -> Result<Variables> {
        let root = yaml::parse(&self.text, &self.origin);
        root.and_then(|root| super::yaml::variables(&root, "a file of variables", &self.origin))
            .map_err(|problem| if self.origin.is_secret { unquoted(problem) } else { problem })
    }
}

/// Replaces a problem in decrypted text with one that keeps only its place, so that no secret is quoted.
pub fn unquoted(problem: Problem) -> Problem {
    Problem {
        place: problem.place,
        ..Problem::new("there is an error here, in vaulted text that scaleup does not show")
    }
    .remedy("Look at that line with `ansible-vault view`.")
}
