//! Describes a change to etcd's own users or to its authentication. The text never includes a password.

use crate::plan::{AuthSwitch, UserChange, UserChanges};
use crate::report::text::Words;
use crate::wording::{count, enumerated};

pub fn changes(operation: &UserChanges) -> Words {
    (
        format!("sets {}", count(operation.users.len(), "user")),
        String::new(),
        operation.users.iter().map(change).collect(),
    )
}

fn change(user: &UserChange) -> String {
    let revoked = user.revoked.iter().map(|permission| permission.first_key());
    let parts = [
        user.is_new.then(|| "is added".to_owned()),
        user.sets_password.then(|| "gets the inventory's password".to_owned()),
        (!user.roles.is_empty()).then(|| format!("gets the role {}", enumerated(&user.roles))),
        (!user.grants.is_empty()).then(|| format!("may use {}", enumerated(&user.grants))),
        (!user.revoked.is_empty()).then(|| format!("LOSES {}", enumerated(revoked))),
    ];
    format!("{} {}", user.name, enumerated(parts.into_iter().flatten()))
}

pub fn switch(operation: &AuthSwitch) -> Words {
    let (what, note) = if operation.enables {
        ("turns authentication on", "every client needs a login from then on")
    } else {
        ("turns authentication OFF", "anyone who can connect may then use every key")
    };
    (what.to_owned(), "no restart".to_owned(), vec![note.to_owned()])
}
