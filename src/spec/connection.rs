//! Ansible's connection variables.

use secrecy::SecretString;

use super::reader::Reader;
use super::{reader, variables as var};
use crate::input::Value;
use crate::inventory::HostScope;
use crate::inventory::VAULT_LOCKED;
use crate::problem::{Problem, Result};
use crate::ssh::Destination;

/// How to log in to a host and become root there.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub destination: Destination,
    pub sudo: bool,
    pub sudo_password: Option<SecretString>,
}

impl Access {
    /// Returns where the login goes. Two inventory names with the same value are one machine.
    pub fn machine(&self) -> (String, u16, Vec<String>) {
        let Destination { host, port, arguments, is_local, .. } = self.destination.clone();
        (if is_local { String::new() } else { host }, port.unwrap_or(22), arguments)
    }
}

/// Reads only the connection variables, for a host that a task is delegated to.
pub fn access_of(scope: &HostScope) -> Result<Access, Vec<Problem>> {
    let mut reader = Reader::default();
    let access = read(&mut reader, scope);
    reader.finish(access)
}

/// Returns the way to run a script on the operator's own machine.
pub fn local_access() -> Access {
    Access { destination: Destination { is_local: true, ..Destination::default() }, ..Access::default() }
}

pub(super) fn read(reader: &mut Reader, scope: &HostScope) -> Access {
    let connections = [("ssh", false), ("smart", false), ("paramiko", false), ("local", true)];
    let is_local = reader.get(scope, var::CONNECTION, |value| plugin(value, &connections)).unwrap_or(false);
    reader.get(scope, var::BECOME_METHOD, |value| plugin(value, &[("sudo", ())]));
    let mut arguments = [var::SSH_ARGS, var::SSH_COMMON_ARGS, var::SSH_EXTRA_ARGS]
        .map(|names| reader.get(scope, names, arguments).unwrap_or_default());
    // ssh uses the first value given for an option, so this goes in the same position as Ansible puts it.
    if reader.get(scope, var::SSH_HOST_KEY_CHECKING, reader::boolean) == Some(false) {
        arguments[0].push("-oStrictHostKeyChecking=no".into());
    }
    let destination = Destination {
        host: reader
            .get(scope, var::SSH_HOST, |value| reader::word(value, "a host name or address", "._-:%"))
            .unwrap_or_else(|| scope.host().to_owned()),
        port: reader.get(scope, var::SSH_PORT, reader::port),
        user: reader.get(scope, var::SSH_USER, |value| reader::word(value, "a user name", "._-@\\$")),
        key_file: reader.get(scope, var::SSH_KEY_FILE, reader::local_path),
        arguments: arguments.concat(),
        password: reader.get(scope, var::SSH_PASSWORD, password),
        is_local,
    };
    let sudo = reader.get(scope, var::BECOME, reader::boolean).unwrap_or(false);
    Access {
        destination,
        sudo,
        sudo_password: sudo.then(|| reader.get(scope, var::BECOME_PASSWORD, password)).flatten(),
    }
}

fn plugin<T: Copy>(value: &Value, options: &[(&str, T)]) -> Result<T> {
    let short = value.spelling().and_then(|name| name.strip_prefix("ansible.builtin."));
    reader::one_of(&short.map_or_else(|| value.clone(), |name| Value::Text(name.into())), options)
}

/// Parses a password, dropping the final line break that one from a file or a vault often has. The error never
/// shows the password.
fn password(value: &Value) -> Result<SecretString> {
    let line = value.spelling().map(|text| text.trim_end_matches(['\r', '\n']));
    line.filter(|line| !line.contains(['\r', '\n', '\0']))
        .map(SecretString::from)
        .ok_or_else(|| Problem::new("the password is not one line of text").remedy("Put it in quotes."))
}

/// Replaces the error for a password variable with one that doesn't quote it. A password with `{{` in it is parsed as
/// Jinja, whose errors would show it.
pub(super) fn discreet(name: &str, problem: Problem) -> Problem {
    if !name.contains("_pass") || problem.code == Some(VAULT_LOCKED) {
        return problem;
    }
    let remedy = "Define the variables that it names. If it is meant literally, write it in YAML with !unsafe.";
    Problem { place: problem.place, ..Problem::new(format!("{name}: its Jinja can't be expanded")).remedy(remedy) }
}

fn arguments(value: &Value) -> Result<Vec<String>> {
    let words = value
        .spelling()
        .and_then(shlex::split)
        .filter(|words| words.first().is_none_or(|first| first.starts_with('-')));
    words.ok_or_else(|| reader::expected(value, "a list of ssh options with balanced quotes"))
}

#[cfg(test)]
mod tests {
    use secrecy::ExposeSecret;

    use super::*;

    fn access(variables: &str) -> Result<Access, Vec<Problem>> {
        let inventory = crate::inventory::from_text(&format!("a.example.com ansible_become=yes {variables}"))?;
        access_of(&HostScope::new(&inventory, "a.example.com").unwrap())
    }

    #[test]
    fn a_password_keeps_its_text() {
        for text in ["0123", "1234.", "1.50", "1e3", "0x1f"] {
            let access = access(&format!("ansible_password={text} ansible_become_password={text}")).unwrap();
            assert!(!format!("{access:?}").contains(text));
            for password in [access.destination.password, access.sudo_password] {
                assert_eq!(password.unwrap().expose_secret(), text);
            }
        }
    }

    #[test]
    fn no_error_shows_a_password() {
        for text in ["a{{hunter}}", "a{%hunter%}", r#""['hunter']""#, "{{1|hunter}}"] {
            let problems = format!("{:?}", access(&format!("ansible_become_pass={text}")).unwrap_err());
            assert!(problems.contains("ansible_become_pass") && !problems.contains("hunter"), "{problems}");
        }
    }
}
