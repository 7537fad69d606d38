//! Writing files that differ, and putting the old ones back.

use crate::engine::Event;
use crate::engine::FileChange;
use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::arguments::expand;
use crate::engine::tasks::begin_roll::begin_roll;
use crate::engine::templates::Templates;
use crate::input::jinja::Scope;
use crate::model::config_format::mounts;
use crate::model::config_format::text::{decode, encode};
use crate::model::path::name_of;
use crate::model::{ConfigFormat, File, StoredFile};
use crate::plan::{Fallback, MemberConfig};
use crate::problem::{Problem, Result};

pub struct PendingFile {
    pub file: File,
    pub before: Option<StoredFile>,
    /// If true, no diff of the file is shown.
    is_hidden: bool,
}

impl PendingFile {
    /// Returns `None` if the host already has the file, with the same content, owner and mode.
    pub fn unless_present(
        path: String,
        stored: StoredFile,
        before: Option<&StoredFile>,
        is_hidden: bool,
    ) -> Option<Self> {
        (before != Some(&stored)).then(|| Self { file: File { path, stored }, before: before.cloned(), is_hidden })
    }

    pub fn describe(&self) -> FileChange {
        let before = self.before.as_ref().map(|file| &file.content[..]);
        FileChange::of(self.file.path.clone(), before, (!self.is_hidden).then_some(&self.file.stored.content))
    }
}

pub fn destination(dest: &str, scope: &Scope) -> Result<String> {
    let path = expand(dest, scope)?;
    if !path.starts_with('/')
        || path.ends_with('/')
        || path.contains(char::is_control)
        || path.split('/').any(|part| part == "..")
    {
        return Err(Problem::new(format!("`{}` is not an absolute path to a file", path.escape_debug()))
            .remedy("Correct `dest`."));
    }
    Ok(path)
}

pub fn in_its_format(run: &Run<'_>, target: &Target<'_>, path: &str, rendered: String) -> Result<String> {
    if path == target.config.config_file {
        carried(&rendered, target.config, &run.inputs.playbooks.templates, &target.scope())
    } else {
        with_mounts(target.config, path, rendered)
    }
}

/// If `path` is the member's unit, adds the container mounts that its settings need, whichever template it came from.
pub fn with_mounts(config: &MemberConfig, path: &str, rendered: String) -> Result<String> {
    if name_of(path) == config.unit { mounts::add_to_unit(rendered, &config.extra_mounts()) } else { Ok(rendered) }
}

/// Converts a rendered config to the format that this member's etcd reads. Templates always render it as an env file.
pub fn carried(rendered: &str, config: &MemberConfig, templates: &Templates, scope: &Scope) -> Result<String> {
    let unit = config.kept_unit.as_ref();
    let frame = match unit.and_then(|unit| unit.frame()) {
        None if config.config_format == ConfigFormat::Manifest => {
            mounts::add_to_manifest(templates.render("etcd-pod.yaml.j2", scope)?, &config.extra_mounts())?
        }
        frame => frame.unwrap_or_default().to_owned(),
    };
    config.config_format.carry(rendered, &frame, &unit.map(|unit| unit.fixed_settings.clone()).unwrap_or_default())
}

pub async fn pending_text(
    run: &Run<'_>,
    target: &Target<'_>,
    path: &str,
    content: String,
    mode: Option<u32>,
) -> Result<Vec<PendingFile>> {
    let text = in_its_format(run, target, path, content)?;
    // Only the config has parts that were decoded from a host's file, so only the config is encoded back.
    let content = if path == target.config.config_file { encode(&text) } else { text.into_bytes() };
    pending_as_it_is(target, path, content, mode).await
}

/// Returns the file to write, with `content` unchanged, unless the host already has it. An existing file keeps its
/// owner, and also its mode unless one is given.
pub async fn pending_as_it_is(
    target: &Target<'_>,
    path: &str,
    content: Vec<u8>,
    mode: Option<u32>,
) -> Result<Vec<PendingFile>> {
    let present = target.host.read_files(&[path]).await?;
    let before = present.get(path);
    let owner = before.map(|file| file.owner.as_str()).unwrap_or("root").to_owned();
    let usual = if path == target.config.config_file { target.config.file_mode(&decode(&content)) } else { 0o644 };
    let stored = StoredFile { content, owner, mode: mode.or(before.map(|file| file.mode)).unwrap_or(usual) };
    Ok(PendingFile::unless_present(path.to_owned(), stored, before, false).into_iter().collect())
}

pub async fn write(run: &Run<'_>, target: &Target<'_>, pending: Vec<PendingFile>) -> Result<bool> {
    if pending.is_empty() {
        return Ok(false);
    }
    begin_roll(run, target).await?;
    let backups = run.backup_folder();
    let replaces_members_files = target.join().is_none() && pending.iter().any(|pending| pending.before.is_some());
    let files: Vec<File> = pending.into_iter().map(|pending| pending.file).collect();
    target.progress.files.written.borrow_mut().extend(files.iter().map(|file| file.path.clone()));
    if target.conversion().is_some() {
        run.gate.note_change();
    }
    target.host.put_files(&files, &backups).await?;
    if replaces_members_files && !target.progress.files.has_announced_backups.replace(true) {
        run.inputs.listener.on_event(&Event::Saved { host: target.host_name(), what: "old files", path: &backups });
    }
    Ok(true)
}

pub async fn restore(run: &Run<'_>, target: &Target<'_>) -> Result<bool> {
    let paths: Vec<String> = target.progress.files.written.take().into_iter().collect();
    if paths.is_empty() && !target.progress.service.has_restarted.get() {
        return Ok(false);
    }
    let backups = run.backup_folder();
    target
        .host
        .restore_files(&paths, &backups)
        .await
        .map_err(|problem| problem.remedy(format!("Copy the old files back from {backups}.")))?;
    target.progress.files.are_rolled_back.set(true);
    let fallback = target.conversion().and_then(|conversion| conversion.fallback_config.clone());
    let path = &target.config.config_file;
    let content = match fallback.filter(|_| target.progress.service.has_restarted.get()) {
        Some(Fallback::Settings(env_file)) => in_its_format(run, target, path, env_file)?,
        Some(Fallback::Manifest(as_it_was)) => as_it_was,
        None => return Ok(true),
    };
    write(run, target, pending_as_it_is(target, path, encode(&content), None).await?).await?;
    Ok(true)
}
