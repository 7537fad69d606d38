//! Decides the order in which the playbooks run, and which hosts run each one together.

use super::Run;
use super::target::Target;
use crate::plan::{InitialMember, Operation, OperationKind};

impl<'a> Run<'a> {
    pub(super) fn schedule(&self) -> Vec<(OperationKind, Vec<&Target<'a>>)> {
        let mut schedule: Vec<(OperationKind, Vec<&Target<'a>>)> = Vec::new();
        let mut unprepared: Vec<&Target<'a>> =
            self.targets.iter().filter(|target| matches!(target.operation, Operation::Join(join) | Operation::Create(InitialMember { join, .. }) if !join.has_own_data)).collect();
        let is_retired = |host: &str| {
            self.targets
                .iter()
                .any(|target| matches!(target.operation, Operation::Retire(_)) && target.host_name() == host)
        };
        let mut rebuilt: Vec<&Target<'a>> =
            self.targets.iter().filter(|target| target.join().is_some() && is_retired(target.host_name())).collect();
        for (index, target) in self.targets.iter().enumerate() {
            let operation_kind = target.operation.kind();
            // A rebuilt host can't be prepared until its old member has gone, but its software can be fetched.
            if matches!(operation_kind, OperationKind::Remove | OperationKind::Retire) && !rebuilt.is_empty() {
                schedule.push((OperationKind::Fetch, std::mem::take(&mut rebuilt)));
            }
            // Every new member is prepared before the membership changes, unless its host's old etcd must go first.
            let precedes_conversion = operation_kind == OperationKind::Repoint
                && self.targets[index..].iter().any(|later| later.conversion().is_some());
            if precedes_conversion
                || matches!(
                    operation_kind,
                    OperationKind::Remove | OperationKind::Convert | OperationKind::Join | OperationKind::Create
                )
            {
                let is_occupied = |host: &str| {
                    self.targets[index..]
                        .iter()
                        .any(|later| matches!(later.operation, Operation::Retire(_)) && later.host_name() == host)
                };
                let is_urgent = target.join().is_some_and(|join| join.is_registered && !join.as_learner);
                let is_due = |newcomer: &mut &Target<'a>| {
                    !is_occupied(newcomer.host_name()) && (!is_urgent || newcomer.host_name() == target.host_name())
                };
                let due: Vec<_> = unprepared.extract_if(.., is_due).collect();
                schedule.extend((!due.is_empty()).then_some((OperationKind::Prepare, due)));
            }
            match schedule.last_mut() {
                Some((
                    last @ (OperationKind::Create
                    | OperationKind::Start
                    | OperationKind::Stop
                    | OperationKind::Stage
                    | OperationKind::Revive),
                    together,
                )) if *last == operation_kind => together.push(target),
                _ => schedule.push((operation_kind, vec![target])),
            }
        }
        schedule
    }
}
