//! The maintenance commands, which add and remove no members.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    Restart,
    Defrag {
        /// Whether the history is discarded first, even without a NOSPACE alarm.
        compacts: bool,
    },
    /// Renews the certificates that expire within the given time, or all of them if it is `None`.
    Renew(Option<Duration>),
    RotateCa,
    DropOldCa,
}

/// Why a member is rolled. The serialized names are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Restart,
    /// Changes the settings, version, image or runtime.
    Reconfigure,
    /// Turns the v2 API off. This is done on every member before the first is upgraded to 3.6.
    DisableV2,
    /// This and the next two are the passes that move a cluster from plain text to TLS.
    Certify,
    Encrypt,
    ClosePlaintext,
    /// This and the next two are the passes of a CA rotation. Renewing certificates takes only `Renew`.
    Trust,
    Renew,
    Distrust,
    /// Moves the member to a new address.
    Renumber,
}
