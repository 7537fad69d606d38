//! Loads and checks all the playbooks and templates of a run, before anything runs.

use std::collections::BTreeMap;
use std::path::Path;

use super::builtin::{FileSource, PLAYBOOKS, TEMPLATES};
use super::parse;
use crate::engine::playbook::step::Step;
use crate::engine::templates::Templates;
use crate::plan::OperationKind;
use crate::problem::{Problem, Result, all_or_problems};

pub struct Playbooks {
    steps: BTreeMap<OperationKind, Vec<Step>>,
    pub templates: Templates,
    pub warnings: Vec<Problem>,
}

impl Playbooks {
    pub fn load(playbooks: Option<&Path>, templates: Option<&Path>) -> Result<Self, Vec<Problem>> {
        let file_source = |built_in, overrides| FileSource::new(built_in, overrides).map_err(|problem| vec![problem]);
        let (playbooks, templates) = (file_source(PLAYBOOKS, playbooks)?, file_source(TEMPLATES, templates)?);
        let warnings = [playbooks.misnamed(), templates.misnamed()].concat();
        let templates = Templates::new(templates);
        let read = |operation_kind| match parse::read(operation_kind, &playbooks, &templates) {
            Ok(steps) => vec![Ok((operation_kind, steps))],
            Err(problems) => problems.into_iter().map(Err).collect(),
        };
        let steps = all_or_problems(OperationKind::ALL.iter().copied().flat_map(read))?.into_iter().collect();
        Ok(Self { steps, templates, warnings })
    }

    pub fn steps(&self, operation_kind: OperationKind) -> &[Step] {
        self.steps.get(&operation_kind).map(Vec::as_slice).unwrap_or_default()
    }
}
