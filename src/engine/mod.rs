//! Carries a plan out by running each operation's playbook.
//!
//! The files here import one way, which src/import_tests.rs checks: `execute` runs playbooks, a playbook runs tasks, and
//! a task reads the `Run` and its `Target`.

mod cancel;
mod event;
mod execute;
mod markers;
mod operation_state;
mod pdb;
pub mod playbook;
mod postconditions;
mod preview;
mod progress;
mod render;
mod run;
mod target;
mod tasks;
mod templates;

pub use self::cancel::Interruption;
pub use self::event::{Event, Listener, Verdict};
pub use self::execute::execute;
pub use self::markers::unmark_hosts;
pub use self::playbook::check_mode::{check_playbooks, predict_files};
pub use self::playbook::load::Playbooks;
pub use self::preview::{FileChange, Preview};
pub use self::render::OfflineRenderer;
pub use self::render::tree::{Entry, Tree};
pub use self::run::{Inputs, Run};
pub use self::tasks::clients::health::{WorkingClients, check_clients};
pub use self::templates::add_template_helpers;
