//! Checks that a healthy member really has the version, settings and certificates that its roll planned.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::etcd::{Role, Route, Settings};
use crate::pki::Certificate;
use crate::pki::tls::witness_config;
use crate::plan::Roll;
use crate::problem::{Problem, Result};

pub async fn as_planned(run: &Run<'_>, target: &Target<'_>, roll: &Roll) -> Result<()> {
    run.inputs.connections.despite_drops(async || check(run, target, roll).await).await?;
    target.progress.is_done.set(true);
    Ok(())
}

async fn check(run: &Run<'_>, target: &Target<'_>, roll: &Roll) -> Result<()> {
    let (config, mut faults) = (target.config, Vec::new());
    let version = run.gate.live.client(target.member_id()?)?.status().await?.version;
    let found = target.host.basic_facts().await?.instance.unwrap_or_default();
    let (before, after) = (target.facts.instance().map(|found| found.settings()).unwrap_or_default(), found.settings());

    if roll.restarts && !target.progress.service.has_restarted.get() {
        faults.push("etcd has not been restarted".to_owned());
    }
    if !version.is_same_series(config.version) || roll.changes_software && version != config.version {
        faults.push(format!("the member runs etcd {version}, not {}", config.version));
    }
    if roll.moves && found.runtime() != Some(config.runtime) {
        faults.push(format!("etcd is run by {}, not as {}", found.label(), config.runtime));
    }
    // A move to another runtime writes its own file paths, and omits the settings that are only implied.
    let is_checked = |key: &str| !roll.moves || config.settings.get(key).is_some() && !key.ends_with("-file");
    for (key, _) in
        roll.changed_settings().iter().filter(|(key, value)| is_checked(key) && !after.has_value(key, value))
    {
        faults.push(format!("its {key} is `{}`", after.get(key).unwrap_or_default()));
    }
    for role in Role::BOTH {
        if before.demands_certificates(role, roll.before.etcd_version) && !after.demands_certificates(role, version) {
            faults.push(format!("its {} port no longer asks for a certificate", role.port_name()));
        }
    }
    let renewed = target.progress.roll.renewed.borrow().clone();
    if renewed.is_empty() && roll.renewals.iter().any(|renewal| !renewal.ports.is_empty()) {
        faults.push("its certificates have not been replaced".to_owned());
    }
    for (role, certificate) in renewed {
        if !shows(target, &after, role, &certificate).await? {
            faults.push(format!("its {} port doesn't show the new certificate", role.port_name()));
        }
    }
    let problem = Problem::new("the member is healthy, but is not running as planned");
    if faults.is_empty() {
        Ok(())
    } else {
        Err(problem.evidence(faults).remedy("Check what else starts or configures etcd on this host."))
    }
}

/// Whether the port presents `certificate`. Returns true for a port without TLS.
async fn shows(target: &Target<'_>, settings: &Settings, role: Role, certificate: &Certificate) -> Result<bool> {
    let Some(url) = settings.listeners(role).into_iter().find(|url| url.tls) else { return Ok(true) };
    let (tls, shown) = witness_config()?;
    // The port may reject a caller that has no certificate, but only after it has presented its own.
    Route { from: target.host.network.clone(), url: url.dialled_locally(), tls, credentials: None }
        .version()
        .await
        .ok();
    Ok(shown.get() == Some(certificate))
}
