//! The commands that change no member's place in the cluster.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maintenance {
    Restart,
    Defrag,
    /// Certificates that expire within that time, or all.
    Renew(Option<Duration>),
    RotateCa,
    DropOldCa,
}

/// What a member's turn in a roll is for. The serialized names are public.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Restart,
    /// Settings, version, image or runtime.
    Reconfigure,
    /// On every member, before the first goes to 3.6.
    DisableV2,
    /// The three passes from plain text to TLS.
    Certify,
    Encrypt,
    ClosePlaintext,
    /// The three of a CA's rotation. The second is also the whole of a renewal.
    Trust,
    Renew,
    Distrust,
}
