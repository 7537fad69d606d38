//! Edits a member's settings and image in place, in the files that its own installer wrote.

use std::collections::BTreeMap;

use crate::engine::target::Target;
use crate::engine::tasks::files::{PendingFile, pending_as_it_is};
use crate::etcd::settings::variable_name;
use crate::etcd::{Feature, Settings};
use crate::host::Step;
use crate::model::config_format::text::{decode, encode};
use crate::model::redaction::shown;
use crate::model::{StoredFile, Unit, is_pod};
use crate::plan::{Operation, Roll, Substitutions};
use crate::problem::{Problem, Result};

pub async fn config_edits(target: &Target<'_>) -> Result<Vec<PendingFile>> {
    let unit = target.facts.instance().and_then(|found| found.unit.as_ref());
    let (Some(roll), Some(unit), path) = (target.operation.roll(), unit, &target.config.config_file) else {
        return Ok(Vec::new());
    };
    let mut old: BTreeMap<&String, String> =
        unit.own_files.iter().map(|file| (&file.path, file.text.clone())).collect();
    if !old.contains_key(path) {
        let present = target.host.read_files(&[path]).await?.remove(path);
        old.insert(path, present.map(|file| decode(&file.content)).unwrap_or_default());
    }

    let mut new = old.clone();
    // A unit or manifest may name the old address outside etcd's settings too, as in a probe or a published port.
    if let Operation::Renumber(renumbering) = target.operation {
        let mut substitutions = Substitutions::default();
        let gone = renumbering.replacements.iter().filter(|(old, _)| old.ip().is_some() && !roll.settings.is_empty());
        gone.for_each(|(old, new)| substitutions.replace(old, new));
        let own_files = new.iter_mut().filter(|(file, _)| unit.own_files.iter().any(|own| own.path == ***file));
        own_files.for_each(|(_, text)| *text = outside_paths(text, &substitutions));
    }
    // If a setting is given both as a flag and as a variable, rewriting the file leaves it in one place.
    let has_doubles = !unit.doubled_settings.is_empty() && !unit.config_format.is_env_file();
    if let Some(text) = new.get_mut(path).filter(|_| !roll.settings.is_empty() || has_doubles) {
        let problem = Problem::new(format!("{path} can't be edited without changing its meaning"));
        *text = (unit.edited(text, &settings_to_write(target.operation, roll, unit)))
            .ok_or(problem.remedy("Put each setting on one line in that file."))?;
    }
    if let Some((before, after)) = roll.image_before.as_ref().zip(target.config.image.as_ref()).filter(|(a, b)| a != b)
    {
        let edited = new.clone();
        new.values_mut().for_each(|text| *text = with_word_replaced(text, before, after));
        if new == edited {
            let problem = Problem::new(format!("{before} does not appear literally in {} or {path}", unit.name));
            return Err(problem.remedy("Write the full name of the image in one of them."));
        }
    }

    let mut pending = Vec::new();
    for ((path, text), before) in new.into_iter().zip(old.into_values()).filter(|((_, new), old)| new != old) {
        let is_manifest = is_pod(&unit.name) && unit.own_files.iter().any(|file| file.path == *path);
        for mut file in pending_as_it_is(target, path, encode(&text), is_manifest.then_some(0o600)).await? {
            // The new manifest is staged at another path than the one that it replaces, so give the diff the old text.
            file.before = Some(StoredFile { content: encode(&before), ..file.file.stored.clone() });
            pending.push(file);
        }
    }
    Ok(pending)
}

/// Returns the settings to write. Replacing an old address in the text must not change any setting but the planned ones.
fn settings_to_write(operation: &Operation, roll: &Roll, unit: &Unit) -> Settings {
    let Operation::Renumber(renumbering) = operation else { return roll.changed_settings() };
    let names_old_address = |value: &str| renumbering.replacements.keys().any(|old| value.contains(&old.to_string()));
    let kept = unit.settings.filtered(|key, value| names_old_address(value) && unit.fixed_settings.get(key).is_none());
    kept.overlaid_with(&roll.changed_settings())
}

/// Applies `substitutions` to every word but the paths, since a file or a folder may be named after an address.
fn outside_paths(text: &str, substitutions: &Substitutions) -> String {
    let replace = |word: &str| {
        if word.contains('/') && !word.contains("://") { word.to_owned() } else { substitutions.apply(word) }
    };
    text.split_inclusive(char::is_whitespace).map(replace).collect()
}

fn with_word_replaced(text: &str, old: &str, new: &str) -> String {
    let is_between = |c: char| c.is_whitespace() || "\"'=,".contains(c);
    let replace = |piece: &str| match piece.strip_prefix(old) {
        Some(rest) if rest.chars().all(is_between) => format!("{new}{rest}"),
        _ => piece.to_owned(),
    };
    text.split_inclusive(is_between).map(replace).collect()
}

/// Checks that the unit would start etcd with the new settings, while the old etcd still runs. A drop-in or a later env
/// file could override what was written.
pub async fn require_in_effect(target: &Target<'_>, roll: &Roll) -> Result<()> {
    target.host.service(&target.config.unit, &[Step::Reload]).await?;
    let unit = target.installed_unit().await?.unwrap_or_default();
    let overridden = roll
        .settings
        .iter()
        .filter(|change| !unit.settings.has_value(&change.key, change.after.as_deref().unwrap_or_default()));
    let mut lines: Vec<String> = overridden
        .map(|change| {
            format!(
                "{} would be `{}`",
                variable_name(&change.key),
                shown(unit.settings.get(&change.key).unwrap_or_default())
            )
        })
        .collect();
    if target.config.version.has(Feature::StrictFlags) && !roll.changes_software {
        lines.extend(unit.doubled_settings.iter().map(|key| format!("--{key} and its variable would both be set")));
    }
    let problem = Problem::new(format!("{} would not start etcd with the new settings", target.config.unit));
    if lines.is_empty() {
        Ok(())
    } else {
        Err(problem.evidence(lines).remedy("Remove whatever overrides etcd's config."))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_image_itself_is_replaced() {
        let replaced = super::with_word_replaced("-v /etc/etcd A=etcd 'etcd' etcd:1 etcd", "etcd", "new");
        assert_eq!(replaced, "-v /etc/etcd A=new 'new' etcd:1 new");
    }
}
