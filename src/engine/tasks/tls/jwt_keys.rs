//! A newcomer's copies of the keys with which the members sign and check JWT tokens.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::plan::token_key_place;

/// Each path with its content. None if the inventory gives the newcomer an `auth-token` of its own.
pub fn wanted<'r>(run: &'r Run<'_>, target: &Target<'_>) -> Vec<(String, &'r [u8])> {
    let (sighting, config) = (run.inputs.sighting, target.config);
    let is_stated = run.inputs.wish.host(&config.host).is_some_and(|wish| wish.settings.get("auth-token").is_some());
    let keys_of = |member: &str| {
        let installation = sighting.observation.host(member)?.installation()?;
        let inherited = (installation.settings())
            .with_token_key_files(|option, path| token_key_place(installation, option, path, &config.conf_dir));
        (inherited.get("auth-token") == config.settings.get("auth-token")).then_some(())?;
        let files = config.settings.token_key_files().into_iter();
        files
            .map(|(option, path)| Some((config.host_path(path), sighting.keyring.token_key(member, option)?)))
            .collect()
    };
    let mut members = run.inputs.cluster.seats.iter().filter(|seat| !seat.member.is_pending()).collect::<Vec<_>>();
    members.sort_by_key(|seat| !seat.is_healthy());
    let keys = members.into_iter().find_map(|seat| keys_of(seat.host.as_deref()?));
    keys.filter(|_| target.join().is_some() && !is_stated).unwrap_or_default()
}
