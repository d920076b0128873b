//! Predicts whether a claim will find its key held.
//!
//! A failed `SET NX` needs a second round trip to read the value, so a likely repeat reads the value
//! in its first command. A misprediction affects only latency.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};

use super::command::{Encoding, Outcome};
use crate::store::backend::{Action, Operation, Reply};

/// A prime, so that a key's index depends on every byte of its suffix.
const TABLE_SIZE: u64 = 4093;
/// The limit of the saturating counter. Above half of it, most claims conflict.
const MAX_CONFLICT_COUNT: u8 = 16;

/// One guard's recent claims and their outcomes.
pub(super) struct ConflictPredictor {
    /// A direct-mapped table of the last 8 bytes of claimed keys. Every key ends in a hash.
    recent_suffixes: Box<[AtomicU64]>,
    /// Incremented by each conflict, and decremented by each successful claim.
    conflict_count: AtomicU8,
}

impl ConflictPredictor {
    /// A predictor that expects no conflict.
    pub fn new() -> Self {
        Self {
            recent_suffixes: (0..TABLE_SIZE).map(|_| AtomicU64::new(0)).collect(),
            conflict_count: AtomicU8::new(0),
        }
    }

    /// Returns `Plain`, unless this guard claimed `key` recently or most of its claims conflict.
    pub fn choose_encoding(&self, key: &str, expects_record: bool) -> Encoding {
        let (entry, suffix) = self.find_entry(key);
        let expects_conflict = entry.swap(suffix, Relaxed) == suffix
            || self.conflict_count.load(Relaxed) > MAX_CONFLICT_COUNT / 2;
        match (expects_conflict, expects_record) {
            (false, _) => Encoding::Plain,
            (true, true) => Encoding::ReadFirst,
            (true, false) => Encoding::ScriptHash,
        }
    }

    /// Counts a claim's outcome, or removes a released key from the table.
    pub fn record_outcome(&self, Operation { token, action }: &Operation, outcome: &Outcome) {
        // A saturated counter is not written, so workers do not contend for its cache line.
        let update = |count: u8| match outcome {
            Outcome::Reply(Reply::Applied) => count.checked_sub(1),
            _ => (count < MAX_CONFLICT_COUNT).then_some(count + 1),
        };
        match action {
            Action::Claim { .. } => _ = self.conflict_count.try_update(Relaxed, Relaxed, update),
            Action::Release => self.find_entry(&token.key).0.store(0, Relaxed),
            _ => {}
        }
    }

    /// Returns the table entry for `key`, and the suffix that represents `key` in it.
    fn find_entry(&self, key: &str) -> (&AtomicU64, u64) {
        let suffix = u64::from_le_bytes(key.as_bytes().last_chunk().copied().unwrap_or_default());
        (
            &self.recent_suffixes[(suffix % TABLE_SIZE) as usize],
            suffix,
        )
    }
}
