//! Learns which handlers change their PostgreSQL role.
//!
//! After `SET LOCAL ROLE`, the guard may have no privilege on its table, so it must restore the
//! role for its last statement. Checking the role costs a round trip, which most handlers are spared.

use std::collections::HashMap;

use parking_lot::Mutex;

/// A handler's role is no longer checked after this many commits with no change.
const UNCHANGED_COMMIT_LIMIT: u32 = 16;

#[derive(Clone, Copy)]
enum RoleUsage {
    /// The number of checked commits, none of which had changed the role.
    Unchanged(u32),
    Changed,
}

/// The role usage of each handler, by its name.
#[derive(Default)]
pub(super) struct RoleTracker(Mutex<HashMap<&'static str, RoleUsage>>);

impl RoleTracker {
    /// Whether the next commit of `handler` must check the role.
    pub fn needs_check(&self, handler: &str) -> bool {
        let usage = self.0.lock().get(handler).copied();
        !matches!(usage, Some(RoleUsage::Unchanged(UNCHANGED_COMMIT_LIMIT..)))
    }

    /// Records whether one call of `handler` has changed the role.
    pub fn record_commit(&self, handler: &'static str, has_changed_role: bool) {
        let mut handlers = self.0.lock();
        let usage = handlers.entry(handler).or_insert(RoleUsage::Unchanged(0));
        *usage = match (*usage, has_changed_role) {
            (RoleUsage::Unchanged(count), false) => RoleUsage::Unchanged(count + 1),
            _ => RoleUsage::Changed,
        };
    }
}
