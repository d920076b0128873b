//! Tracks which `window` handlers are quick.
//!
//! A single-write claim has the window as its TTL until its first renewal, so a pause of the process
//! before that renewal lets it expire. Only a handler that has proved quick gets such claims. A slow
//! one needs a second write anyway, so its claims get the full lease from the start.

use std::collections::BTreeMap;

use parking_lot::RwLock;

/// The recent speed of each handler, by the address of its name.
#[derive(Default)]
pub(super) struct HandlerSpeeds(RwLock<BTreeMap<usize, Speed>>);

#[derive(Default)]
struct Speed {
    running_slow_count: usize,
    was_last_call_quick: bool,
}

impl HandlerSpeeds {
    /// Whether the last finished call of `handler` was quick, and none that is running is slow.
    pub fn is_quick(&self, handler: &'static str) -> bool {
        let speeds = self.0.read();
        let speed = speeds.get(&handler.as_ptr().addr());
        speed.is_some_and(|it| it.was_last_call_quick && it.running_slow_count == 0)
    }

    /// Counts a running call of `handler` that has become slow.
    pub fn add_slow_call(&self, handler: &'static str) {
        let mut speeds = self.0.write();
        speeds
            .entry(handler.as_ptr().addr())
            .or_default()
            .running_slow_count += 1;
    }

    /// Records the end of a call of `handler`.
    pub fn finish_call(&self, handler: &'static str, was_slow: bool) {
        if was_slow || !self.is_quick(handler) {
            let mut speeds = self.0.write();
            let speed = speeds.entry(handler.as_ptr().addr()).or_default();
            speed.running_slow_count = speed.running_slow_count.saturating_sub(was_slow.into());
            speed.was_last_call_quick = !was_slow;
        }
    }
}
