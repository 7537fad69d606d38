//! What every `client_*` task needs: the client that is being updated, and its present state.

use crate::engine::Run;
use crate::engine::target::Target;
use crate::host::clients::ClientHostFacts;
use crate::model::clients::{Program, ProgramKind};
use crate::plan::ClientUpdate;
use crate::problem::{Problem, Result};
use crate::spec::ClientSpec;

/// One update of one client program. The `client_*` tasks are its methods.
pub struct ClientUpdater<'t> {
    pub run: &'t Run<'t>,
    pub target: &'t Target<'t>,
    pub operation: &'t ClientUpdate,
    pub spec: &'t ClientSpec,
}

impl<'t> ClientUpdater<'t> {
    pub fn new(run: &'t Run<'t>, target: &'t Target<'t>, operation: &'t ClientUpdate) -> Result<Self> {
        let spec = run
            .inputs
            .spec
            .clients
            .get(target.host_name())
            .ok_or_else(|| Problem::new("this host is not a client in the inventory"))?;
        Ok(Self { run, target, operation, spec })
    }

    /// Reads the program's current state from its host, since the plan may have been made long ago.
    pub async fn read_program(&self) -> Result<(ClientHostFacts, Program)> {
        let template = self.spec.template.as_ref();
        let basic_facts = self.target.host.find_clients(self.spec).await?;
        let found = basic_facts
            .programs
            .iter()
            .find(|one| one.kind == self.operation.program && one.file == self.operation.file)
            .cloned();
        let mut program = found.ok_or_else(|| {
            Problem::new(format!("{} is no longer this client's config", self.operation.file)).remedy("Run this again.")
        })?;
        if let Some(template) = template.filter(|_| program.kind == ProgramKind::Template) {
            program.tls_files = template.tls_files.clone();
        }
        Ok((basic_facts, program))
    }
}
