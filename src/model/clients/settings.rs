//! Applies an update to a client's config: the endpoint list, the protocol, the TLS files and the login.

use secrecy::SecretString;

use super::edit::{SERVERS_FLAG, manifest_flag};
use super::yaml_spans::Scalars;
use super::{flags, yaml_keys};
use crate::model::clients::{Program, ProgramKind, Syntax, TlsFiles};

/// Each list has the settings for the CA, the certificate and the key.
pub const API_SERVER_TLS_FLAGS: [&str; 3] = ["etcd-cafile", "etcd-certfile", "etcd-keyfile"];
pub const KUBEADM_TLS_KEYS: [&str; 3] = ["caFile", "certFile", "keyFile"];
pub const OPENSHIFT_TLS_KEYS: [&str; 3] = ["ca", "certFile", "keyFile"];

#[derive(Default)]
pub struct Edit<'a> {
    pub endpoints: Option<&'a [String]>,
    /// Whether to use TLS, for a program whose entries have no scheme.
    pub uses_tls: Option<bool>,
    /// The TLS files to add. These are only the ones that the config doesn't name yet.
    pub tls_files: TlsFiles,
    pub login: Option<Login<'a>>,
}

pub enum Login<'a> {
    As { user: &'a str, password: &'a SecretString },
    Removed,
}

/// A config file before and after an edit. It is not `Debug`, as the text may hold a password.
pub struct EditedFile {
    pub path: String,
    pub before: Option<String>,
    pub after: String,
    pub gains_password: bool,
}

impl TlsFiles {
    /// The default paths for a program that runs directly on the host, and so can read any folder.
    pub fn usual_for(program: &str) -> Self {
        Self::named(["ca.crt", "client.crt", "client.key"].map(|name| format!("/etc/etcd-clients/{program}/{name}")))
    }

    pub fn named(paths: [String; 3]) -> Self {
        let [ca, certificate, key] = paths.map(Some);
        Self { ca, certificate, key, shared: Vec::new() }
    }

    pub fn paths(&self) -> [&Option<String>; 3] {
        [&self.ca, &self.certificate, &self.key]
    }

    pub fn is_empty(&self) -> bool {
        self.paths().iter().all(|path| path.is_none())
    }

    /// Returns these paths, with the missing ones taken from `more`.
    pub fn completed_by(&self, more: &Self) -> Self {
        let either = |own: &Option<String>, other: &Option<String>| own.clone().or(other.clone());
        let (ca, certificate) = (either(&self.ca, &more.ca), either(&self.certificate, &more.certificate));
        Self { ca, certificate, key: either(&self.key, &more.key), shared: self.shared.clone() }
    }

    /// Returns these paths, with each replaced by the one in `new` if that has one.
    pub fn replaced_by(&self, new: &Self) -> Self {
        Self { shared: self.shared.clone(), ..new.completed_by(self) }
    }
}

impl Program {
    /// Returns the files that `edit` changes. It returns none for a template, whose file is rendered elsewhere.
    pub fn edited(&self, edit: &Edit<'_>) -> Result<Vec<EditedFile>, String> {
        if let Some(why) = &self.obstacle {
            return Err(why.clone());
        }
        if let Some(patroni) = &self.patroni {
            return patroni.edited(&self.entries, edit);
        }
        let (Some(syntax), Some(before)) = (&self.syntax, &self.text) else { return Ok(Vec::new()) };
        let mut after = edit.endpoints.map_or(Ok(before.clone()), |entries| syntax.rewrite(before, entries))?;
        if !edit.tls_files.is_empty() {
            after = self.with_tls_files(&after, syntax, &edit.tls_files)?;
        }
        let file = EditedFile { path: self.file.clone(), before: Some(before.clone()), after, gains_password: false };
        Ok(if file.after == *before { Vec::new() } else { vec![file] })
    }

    /// The TLS settings that the operator must add to the config, where scaleup can't.
    pub fn tls_settings_to_add(&self, files: &TlsFiles) -> String {
        let (names, separator) = match self.kind {
            ProgramKind::ApiServer => (API_SERVER_TLS_FLAGS.map(|flag| format!("--{flag}")), "="),
            ProgramKind::Kubeadm => (KUBEADM_TLS_KEYS.map(String::from), ": "),
            ProgramKind::OpenShift => (OPENSHIFT_TLS_KEYS.map(String::from), ": "),
            ProgramKind::Patroni => (["cacert", "cert", "key"].map(String::from), ": "),
            ProgramKind::Template => (["ca", "cert", "key"].map(|file| format!("etcd_client_{file}_file")), "="),
        };
        let line = |(name, path): (String, &Option<String>)| Some(format!("`{name}{separator}{}`", path.as_ref()?));
        crate::wording::enumerated(names.into_iter().zip(files.paths()).filter_map(line))
    }

    fn with_tls_files(&self, text: &str, syntax: &Syntax, files: &TlsFiles) -> Result<String, String> {
        let Syntax::Yaml(list) = syntax else { return with_api_server_flags(text, syntax, files) };
        let section = list.rsplit_once(' ').map_or("", |(section, _)| section);
        let keys = if self.kind == ProgramKind::Kubeadm { KUBEADM_TLS_KEYS } else { OPENSHIFT_TLS_KEYS };
        // Each new key is inserted at the top of its section, so go in reverse order.
        let mut settings =
            keys.into_iter().zip(files.paths()).rev().filter_map(|(key, path)| Some((key, path.as_ref()?)));
        settings.try_fold(text.to_owned(), |text, (key, path)| yaml_keys::set(&text, section, key, path))
    }
}

/// Inserts the TLS flags in front of `--etcd-servers`, written in the same style as that flag.
fn with_api_server_flags(text: &str, syntax: &Syntax, files: &TlsFiles) -> Result<String, String> {
    let unusual = || "its flags are written in a way that scaleup can't add to".to_owned();
    let settings: Vec<(&str, &String)> = API_SERVER_TLS_FLAGS
        .into_iter()
        .zip(files.paths())
        .filter_map(|(flag, path)| Some((flag, path.as_ref()?)))
        .collect();
    let flag = format!("--{SERVERS_FLAG}");
    let scalars = if *syntax == Syntax::Manifest { Some(Scalars::parse(text)?) } else { None };
    let is_the_flag = |word: &str| word == flag || word.starts_with(&format!("{flag}="));
    let item = scalars.iter().flat_map(Scalars::command_words).find(|word| is_the_flag(&word.value));
    let (at, separator, quote) = match item {
        Some(item) if item.is_in_flow => (item.span.start, ", ".to_owned(), "\""),
        Some(item) => {
            let line_break = text[..item.span.start].rfind('\n').ok_or_else(unusual)?;
            let start = if text[..line_break].ends_with('\r') { line_break - 1 } else { line_break };
            (item.span.start, text[start..item.span.start].to_owned(), "")
        }
        None => {
            let value = flags::values(text, SERVERS_FLAG).pop().ok_or_else(unusual)?;
            let at = text[..value.start].rfind(&flag).ok_or_else(unusual)?;
            let is_quoted_alone =
                text[..at].strip_suffix(['"', '\'']).is_some_and(|rest| rest.ends_with(char::is_whitespace));
            (at - usize::from(is_quoted_alone), " ".to_owned(), "")
        }
    };
    let added: String =
        settings.iter().map(|(flag, path)| format!("{quote}--{flag}={path}{quote}{separator}")).collect();
    let edited = [&text[..at], &added, &text[at..]].concat();
    let read_back = |flag: &str| match syntax {
        Syntax::Manifest => manifest_flag(&edited, &Scalars::parse(&edited).ok()?, flag),
        _ => flags::values(&edited, flag).pop().map(|value| edited[value].to_owned()),
    };
    let is_right = settings.iter().all(|(flag, path)| read_back(flag).as_ref() == Some(path));
    if is_right && syntax.read(&edited) == syntax.read(text) { Ok(edited) } else { Err(unusual()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_api_servers_new_flag_is_written_as_its_list_is() {
        let files = TlsFiles { ca: Some("/ca".into()), ..TlsFiles::default() };
        for (syntax, layout, added) in [
            (
                Syntax::Manifest,
                "spec:\r\n  containers:\r\n  - args:\r\n    - NEW--etcd-servers=a\r\n",
                "--etcd-cafile=/ca\r\n    - ",
            ),
            (
                Syntax::Manifest,
                r#"{"spec":{"containers":[{"args":[NEW"--etcd-servers","a"]}]}}"#,
                "\"--etcd-cafile=/ca\", ",
            ),
            (
                Syntax::Manifest,
                "spec:\n  containers:\n  - args:\n    - |\n      x NEW--etcd-servers=a\n",
                "--etcd-cafile=/ca ",
            ),
            (Syntax::Flag, "ExecStart=/x \\\n  NEW\"--etcd-servers=a\"\n", "--etcd-cafile=/ca "),
            (Syntax::Flag, "# --etcd-servers=b\nARGS=\"NEW--etcd-servers=a\"\n", "--etcd-cafile=/ca "),
        ] {
            let edited = with_api_server_flags(&layout.replace("NEW", ""), &syntax, &files);
            assert_eq!(edited.unwrap(), layout.replace("NEW", added));
        }
    }
}
