//! The log that `-vv` writes to stderr: each script, call and decision, with its time.
//!
//! An event must not hold a script's input or output, or the body of a call, since those have keys and passwords.

use std::io::{self, Write};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::input::vault_mask::masked;

/// Longer lines are cut, since a mark with certificates in it is a script argument of several thousand characters.
const LONGEST_LINE: usize = 400;

pub fn start_debug_log() {
    // Log only scaleup's own events, since those of libraries could show a token or a packet.
    let own_events = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(|| MaskedStderr);
    tracing_subscriber::registry().with(lines).with(own_events).init();
}

/// Writes events to stderr with secrets masked. It is given each event whole, in one write.
struct MaskedStderr;

impl Write for MaskedStderr {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = masked(String::from_utf8_lossy(event).trim_end());
        let line: String = text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(LONGEST_LINE).collect();
        // A closed stderr must not end a run that is changing a cluster.
        io::stderr().write_all(format!("{line}\n").as_bytes()).ok();
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
