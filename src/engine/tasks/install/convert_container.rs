//! Replaces a standalone container with a systemd unit while its member is converted, and goes back if that fails.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::engine::tasks::files;
use crate::host::{Step, Switch};
use crate::model::Unit;
use crate::problem::Result;

/// Returns the standalone container that this operation's unit replaces, if there is one.
pub fn replaced_container<'t>(target: &Target<'t>) -> Option<&'t Unit> {
    let found = target.conversion().and(target.facts.instance())?.unit.as_ref()?;
    (found.is_standalone() && found.name != target.config.unit).then_some(found)
}

/// The unit or container that runs the member now, or is about to.
pub fn runner<'t>(target: &Target<'t>) -> &'t str {
    let is_back = target.progress.files.are_rolled_back.get() || !target.progress.service.has_restarted.get();
    replaced_container(target).filter(|_| is_back).map_or(target.unit(), |container| &container.name)
}

pub async fn write_unit(run: &Run<'_>, target: &Target<'_>) -> Result<()> {
    let text = run.inputs.playbooks.templates.render("etcd-container.service.j2", &target.scope())?;
    let path = format!("/etc/systemd/system/{}", target.config.unit);
    files::write(run, target, files::pending_text(run, target, &path, text, None).await?).await.map(drop)
}

/// Returns the steps that stop the container permanently, and direct the later steps at the unit. In a rollback, the two
/// swap roles.
pub fn steps_in_place_of_a_stop<'t>(target: &Target<'t>, container: &'t Unit) -> Vec<Step<'t>> {
    let goes_back = target.progress.files.are_rolled_back.get();
    let (unit, name) = (target.config.unit.as_str(), container.name.as_str());
    let (from, to) = if goes_back { (unit, name) } else { (name, unit) };
    let mut steps = Vec::from([Switch::Unit(from), Switch::Retire, Switch::Unit(to)].map(Step::Switch));
    steps.extend((!goes_back || container.is_enabled).then_some(Step::Enable));
    steps
}
