//! Gives a member's log another cluster ID, so that its old peers and it reject each other.
//!
//! etcd stores the ID only in the first records of each log file. Every record's checksum covers all the records before
//! it, so the new ID is chosen to leave the checksum as it is. Then only a few bytes of each file must change.

use aws_lc_rs::digest::{SHA256, digest};
use prost::Message;

use super::format::Metadata;
use crate::etcd::ClusterId;

/// Each byte of a protobuf number holds this many of its bits.
const BITS_PER_BYTE: u32 = 7;

impl ClusterId {
    /// Returns the bytes that hold this ID in a log file.
    pub fn in_log(self) -> Vec<u8> {
        Metadata { member: 0, cluster: self.0 }.encode_to_vec()
    }

    /// Returns another ID with the same length and checksum in a log, or `None` if this one is too short to have any.
    /// The same `seed` always gives the same ID, so that an interrupted change can be repeated.
    pub fn replacement(self, seed: &str) -> Option<Self> {
        let (changes, choices) = (self.changes_that_keep_the_checksum(), digest(&SHA256, seed.as_bytes()));
        let chosen = changes.iter().zip(choices.as_ref()).filter(|(_, choice)| *choice % 2 == 1);
        let change = Some(chosen.fold(0, |all, (change, _)| all ^ change)).filter(|change| *change != 0);
        Some(Self(self.0 ^ change.or(changes.first().copied())?))
    }

    /// Returns sets of bits that can be flipped together without changing the checksum. A CRC is linear, so they are
    /// found by Gaussian elimination. The bits of the last byte stay, since they decide the length.
    fn changes_that_keep_the_checksum(self) -> Vec<u64> {
        let checksum = |id: u64| crc32c::crc32c(&Self(id).in_log());
        let free_bits = self.0.checked_ilog2().unwrap_or(0) / BITS_PER_BYTE * BITS_PER_BYTE;
        let (mut pivots, mut changes) = (Vec::<(u32, u64)>::new(), Vec::new());
        for bit in 0..free_bits {
            let mut change = 1 << bit;
            let mut effect = checksum(self.0) ^ checksum(self.0 ^ change);
            for (pivot_effect, pivot_change) in &pivots {
                if effect ^ pivot_effect < effect {
                    (effect, change) = (effect ^ pivot_effect, change ^ pivot_change);
                }
            }
            if effect == 0 { changes.push(change) } else { pivots.push((effect, change)) }
        }
        changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_keeps_the_length_and_checksum_of_the_record() {
        let record = |id: ClusterId| Metadata { member: 7, cluster: id.0 }.encode_to_vec();
        for old in [ClusterId::OF_DEFAULTS, ClusterId(u64::MAX), ClusterId(1 << 62), ClusterId(0x12_3456_789a_bcde)] {
            let [first, again, other] = ["a", "a", "b"].map(|seed| old.replacement(seed).unwrap());
            assert!(first == again && first != other && first != old, "{old}");
            assert_eq!(record(first).len(), record(old).len());
            assert_eq!(crc32c::crc32c_append(9, &record(first)), crc32c::crc32c_append(9, &record(old)));
        }
        assert_eq!([0, 99].map(|id| ClusterId(id).replacement("a")), [None, None]);
    }
}
