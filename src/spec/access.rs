//! Ansible's connection variables.

use super::reader::{self, Reader};
use super::vocabulary as var;
use crate::host::Access;
use crate::input::Value;
use crate::inventory::HostScope;
use crate::problem::{Problem, Result};
use crate::ssh::Destination;

/// For a host that is only a task's delegate.
pub fn access_of(scope: &HostScope) -> Result<Access, Vec<Problem>> {
    let mut reader = Reader::default();
    let access = read(&mut reader, scope);
    reader.finish(access)
}

pub(super) fn read(reader: &mut Reader, scope: &HostScope) -> Access {
    reader.get(scope, var::CONNECTION, |value| reader::one_of(value, &[("ssh", ()), ("smart", ()), ("paramiko", ())]));
    reader.get(scope, var::BECOME_METHOD, |value| reader::one_of(value, &[("sudo", ())]));
    let arguments = [var::SSH_COMMON_ARGS, var::SSH_EXTRA_ARGS]
        .map(|names| reader.get(scope, names, arguments).unwrap_or_default());
    let destination = Destination {
        host: reader
            .get(scope, var::SSH_HOST, |value| reader::word(value, "a host name or address", "._-:%"))
            .unwrap_or_else(|| scope.host().to_owned()),
        port: reader.get(scope, var::SSH_PORT, reader::port),
        user: reader.get(scope, var::SSH_USER, |value| reader::word(value, "a user name", "._-@\\$")),
        key_file: reader.get(scope, var::SSH_KEY_FILE, reader::local_path),
        arguments: arguments.concat(),
    };
    Access { destination, sudo: reader.get(scope, var::BECOME, reader::boolean).unwrap_or(false) }
}

fn arguments(value: &Value) -> Result<Vec<String>> {
    let words = value
        .spelling()
        .and_then(shlex::split)
        .filter(|words| words.first().is_none_or(|first| first.starts_with('-')));
    words.ok_or_else(|| reader::expected(value, "a list of ssh options with balanced quotes"))
}
