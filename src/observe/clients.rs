//! Looks at the hosts whose programs use the cluster: two scripts each, and a request to each program.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::{HostFacts, Observed, Sighting, Trace, observe};
use crate::address::Address;
use crate::host::clients::{ClientDetails, Endpoint, Program, ProgramKind};
use crate::host::{Fleet, Host};
use crate::problem::{Problem, Result};
use crate::spec::{ClientWish, Wish};
use crate::ssh::Prompt;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientFacts {
    /// Only its system is filled in.
    pub host: HostFacts,
    pub programs: Vec<Program>,
    pub details: ClientDetails,
    pub unwell: BTreeSet<ProgramKind>,
    pub leading: BTreeSet<ProgramKind>,
}

/// As `observe`, which leaves the clients out.
pub async fn observe_with_clients(wish: &Wish, fleet: &Fleet, prompt: &impl Prompt, trace: Trace) -> Result<Sighting> {
    let visit = async |(name, client): (&String, &ClientWish)| {
        let seen = async {
            let host = fleet.connect(name, &client.access, prompt).await?;
            Ok::<_, Problem>((look(&host, client).await?, host))
        };
        (name.clone(), fleet.visit(name, Box::pin(seen)).await)
    };
    let (sighting, visits) =
        tokio::join!(observe(wish, fleet, prompt, trace), join_all(wish.clients.iter().map(visit)));
    let (mut sighting, mut known) = (sighting?, BTreeSet::new());
    for (name, visit) in visits {
        let seen = visit.map(|(mut facts, host): (ClientFacts, Rc<Host>)| {
            // A machine may be listed under two names.
            let boot = &facts.host.survey.system.boot;
            facts.programs.retain(|program| known.insert((boot.clone(), program.file.clone())));
            sighting.client_hosts.insert(name.clone(), host);
            facts
        });
        sighting.observation.clients.insert(name, Observed::from(seen));
    }
    Ok(sighting)
}

impl Sighting {
    pub fn client(&self, name: &str) -> Option<(&Rc<Host>, &HostFacts)> {
        Some((self.client_hosts.get(name)?, &self.observation.clients.get(name)?.known()?.host))
    }
}

async fn look(host: &Host, wish: &ClientWish) -> Result<ClientFacts> {
    let mut survey = host.survey_clients(wish.template.as_ref().map(|template| template.dest.as_str())).await?;
    for (program, template) in survey.programs.iter_mut().flat_map(|program| Some(program).zip(wish.template.as_ref()))
    {
        if program.kind == ProgramKind::Template {
            program.tls_files = template.tls_files.clone();
        }
    }
    let programs = survey.programs;
    let endpoints = programs.iter().flat_map(|program| &program.entries).filter_map(|entry| Endpoint::parse(entry));
    let names: BTreeSet<Address> =
        endpoints.map(|one| one.address).filter(|address| address.ip().is_none() && address.is_routable()).collect();
    let names: Vec<Address> = names.into_iter().collect();
    let ask = async |program: &Program| {
        let (health, leads) = tokio::join!(host.check_client(program), host.client_leads(program));
        (program.kind, (health.is_err(), leads))
    };
    let asking = join_all(programs.iter().filter(|program| program.is_running).map(ask));
    let (details, answers) = tokio::join!(host.client_details(&programs, &names), asking);
    let answers: BTreeMap<ProgramKind, (bool, bool)> = answers.into_iter().collect();
    let those = |is_so: fn(&(bool, bool)) -> bool| {
        answers.iter().filter(|(_, answer)| is_so(answer)).map(|(kind, _)| *kind).collect()
    };
    let mut facts = HostFacts::default();
    facts.survey.system = survey.system;
    Ok(ClientFacts {
        host: facts,
        programs,
        details: details?,
        unwell: those(|one| one.0),
        leading: those(|one| one.1),
    })
}
