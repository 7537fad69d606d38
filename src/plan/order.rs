//! Decides the order in which the playbooks run, and which hosts run each one together.

use crate::plan::{Operation, OperationKind, Plan};

/// One run of one playbook, on one host or on several at once.
pub struct Batch {
    pub playbook: OperationKind,
    /// The operations that it serves, as indexes into `Plan::operations`.
    pub operations: Vec<usize>,
}

impl Plan {
    /// Returns the runs of playbooks that carry out the plan's operations. A join or a creation takes up to three:
    /// fetch.yml, prepare.yml and its own. The first two come as early as they can, so that an unfit host is found
    /// before the membership changes.
    pub fn batches(&self) -> Vec<Batch> {
        let mut batches: Vec<Batch> = Vec::new();
        let mut unprepared = self.indexes_of(needs_preparing);
        // A rebuilt host can't be prepared until its old member has gone, but its software can be fetched.
        let mut unfetched = self.indexes_of(|one| one.join().is_some() && retires(&self.operations, one));

        for (index, operation) in self.operations.iter().enumerate() {
            let (playbook, rest) = (operation.kind(), &self.operations[index..]);
            if matches!(playbook, OperationKind::Remove | OperationKind::Retire) && !unfetched.is_empty() {
                batches.push(Batch { playbook: OperationKind::Fetch, operations: std::mem::take(&mut unfetched) });
            }
            if needs_new_members_prepared(playbook, rest) {
                // A voter that is registered but not running weakens the cluster, so its join waits for no other host.
                let is_urgent = operation.join().is_some_and(|join| join.is_registered && !join.as_learner);
                let is_due = |new_member: &mut usize| {
                    let new_member = &self.operations[*new_member];
                    !retires(rest, new_member) && (!is_urgent || new_member.config().host == operation.config().host)
                };
                let due: Vec<usize> = unprepared.extract_if(.., is_due).collect();
                if !due.is_empty() {
                    batches.push(Batch { playbook: OperationKind::Prepare, operations: due });
                }
            }
            match batches.last_mut() {
                Some(last) if last.playbook == playbook && runs_on_hosts_at_once(playbook) => {
                    last.operations.push(index);
                }
                _ => batches.push(Batch { playbook, operations: vec![index] }),
            }
        }
        batches
    }

    fn indexes_of(&self, is_wanted: impl Fn(&Operation) -> bool) -> Vec<usize> {
        (0..self.operations.len()).filter(|index| is_wanted(&self.operations[*index])).collect()
    }
}

fn needs_preparing(operation: &Operation) -> bool {
    matches!(operation, Operation::Join(_) | Operation::Create(_))
        && operation.join().is_some_and(|join| !join.has_own_data)
}

/// Whether one of `operations` retires the old etcd on the host of `new_member`.
fn retires(operations: &[Operation], new_member: &Operation) -> bool {
    operations.iter().any(|one| matches!(one, Operation::Retire(_)) && one.config().host == new_member.config().host)
}

/// Whether the playbook changes the membership, or updates a client for a conversion that is among `rest`.
fn needs_new_members_prepared(playbook: OperationKind, rest: &[Operation]) -> bool {
    match playbook {
        OperationKind::Remove | OperationKind::Convert | OperationKind::Join | OperationKind::Create => true,
        OperationKind::Repoint => rest.iter().any(|later| matches!(later, Operation::Convert(_))),
        _ => false,
    }
}

fn runs_on_hosts_at_once(playbook: OperationKind) -> bool {
    use OperationKind::{Create, Revive, Stage, Start, Stop};
    matches!(playbook, Create | Start | Stop | Stage | Revive)
}
