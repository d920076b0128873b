//! The state of one lease, which its call and the background thread share.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::{background::now, store::OwnerToken};

/// Even a long TTL is renewed this often.
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(10);

/// The constant part of a lease.
pub(super) struct LeaseOptions {
    pub token: Arc<OwnerToken>,
    pub handler: &'static str,
    /// The TTL that each renewal sets.
    pub ttl: Duration,
    /// When renewal stops, for a lock with `max_hold`.
    pub renewal_deadline: Option<Instant>,
    /// A later request may legitimately take the key.
    pub may_be_superseded: bool,
    /// It is first renewed after `FIRST_RENEWAL_DELAY`, and counts in `HandlerSpeeds`.
    pub is_http_window: bool,
}

impl LeaseOptions {
    /// The time between two renewals.
    pub fn get_renewal_interval(&self) -> Duration {
        (self.ttl / 3).min(MAX_RENEWAL_INTERVAL)
    }
}

/// A key that a running call holds.
pub(crate) struct Lease {
    pub(super) options: LeaseOptions,
    /// When the claim was sent.
    pub(super) claimed_at: Instant,
    pub(super) state: Mutex<LeaseState>,
}

/// The mutable part of a lease.
pub(super) struct LeaseState {
    /// The key cannot expire before this: the send time of the last confirmed write, plus its TTL.
    pub valid_until: Instant,
    /// `None` during a renewal, and when no renewal follows.
    pub next_renewal: Option<Instant>,
    /// The call has started. Before that, an expired key is claimed again and is no loss.
    pub has_started: bool,
    /// A renewal may have changed the key's value and TTL.
    pub was_renewed: bool,
    /// A write that would recreate a released key is in flight.
    pub is_retaking: bool,
    /// The call is counted in `HandlerSpeeds`.
    pub is_slow: bool,
    pub is_lost: bool,
    pub is_loss_reported: bool,
    pub is_stopped: bool,
    /// The call is writing its record, which a renewal may then find.
    pub is_recording: bool,
}

impl Lease {
    /// Whether a repeat could have run. Once this is true, it stays true.
    pub fn is_lost(&self) -> bool {
        let (mut state, now) = (self.state.lock(), now());
        let is_past_deadline = self.options.renewal_deadline.is_some_and(|it| now >= it);
        state.is_lost |= now >= state.valid_until || is_past_deadline;
        state.is_lost
    }

    /// Marks the call as started, unless the key may have expired.
    pub(super) fn try_mark_started(&self) -> bool {
        let mut state = self.state.lock();
        state.has_started = now() < state.valid_until;
        state.has_started
    }

    /// See [`LeaseState::is_recording`].
    pub(super) fn mark_recording(&self) {
        self.state.lock().is_recording = true;
    }

    /// Prevents further renewals. Returns whether one has been sent.
    pub(super) fn stop_renewal(&self) -> bool {
        let mut state = self.state.lock();
        state.is_stopped = true;
        if state.is_retaking {
            self.options.token.mark_indeterminate();
        }
        state.was_renewed
    }
}
