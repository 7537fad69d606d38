//! A new member's copies of the keys with which the members sign and check JWT tokens. They come from a
//! member, or in a restore from the backup.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::plan::token_key_place;

/// Returns each key's path and content. The list is empty if the inventory gives the new member its own `auth-token`.
pub fn wanted<'r>(run: &'r Run<'_>, target: &Target<'_>) -> Vec<(String, &'r [u8])> {
    let (connected, config) = (run.inputs.connected, target.config);
    let is_stated = run.inputs.spec.host(&config.host).is_some_and(|spec| spec.settings.get("auth-token").is_some());
    let keys_of = |member: &str| {
        let instance = connected.observation.host(member)?.instance()?;
        let inherited = (instance.settings())
            .with_token_key_files(|option, path| token_key_place(instance, option, path, &config.conf_dir));
        if inherited.get("auth-token") != config.settings.get("auth-token") {
            return None;
        }
        let files = config.settings.token_key_files().into_iter();
        files
            .map(|(option, path)| Some((config.host_path(path), connected.keyring.token_key(member, option)?)))
            .collect()
    };
    let mut members =
        run.inputs.cluster.members.iter().filter(|observed| !observed.member.is_pending()).collect::<Vec<_>>();
    members.sort_by_key(|observed| !observed.is_healthy());
    let saved_keys = || {
        let files = config.settings.token_key_files().into_iter();
        files.map(|(option, path)| Some((config.host_path(path), run.inputs.spec.saved_token_key(option)?))).collect()
    };
    let keys = members.into_iter().find_map(|observed| keys_of(observed.host.as_deref()?)).or_else(saved_keys);
    keys.filter(|_| target.join().is_some() && !is_stated).unwrap_or_default()
}
