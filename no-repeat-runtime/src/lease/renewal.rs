//! Renews the keys of running calls, on the background thread.
//!
//! Most calls end before their first renewal, so starting and stopping a lease wakes no task. One
//! timer runs to the earliest deadline of all leases.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use slab::Slab;
use tokio::time::sleep_until;

use super::{
    handler_speeds::HandlerSpeeds,
    manager::FIRST_RENEWAL_DELAY,
    state::{Lease, LeaseOptions, LeaseState},
};
use crate::{
    background::{self, now},
    record,
    store::{Action, Reply, StoreClient, StoreError},
    telemetry::{self, LogThrottle},
};

/// The delay before a failed renewal is retried.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// While a call has run for this long, one key is read at this interval to detect a store that has
/// restarted empty.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

/// The leases that one guard renews.
pub(super) struct RenewalScheduler {
    store: Arc<StoreClient>,
    is_store_volatile: bool,
    table: Mutex<LeaseTable>,
    pub handler_speeds: HandlerSpeeds,
    loss_throttle: LogThrottle,
}

#[derive(Default)]
struct LeaseTable {
    leases: Slab<Arc<Lease>>,
    /// When the timer fires.
    next_deadline: Option<Instant>,
    probe: ProbeState,
}

#[derive(Default)]
struct ProbeState {
    last_sent_at: Option<Instant>,
    is_in_flight: bool,
    /// Rotates the probed key, so that every shard of a Cluster is reached.
    sent_count: usize,
}

/// Renews a lease until it is dropped.
pub(super) struct RenewalHandle {
    pub lease: Arc<Lease>,
    scheduler: Arc<RenewalScheduler>,
    index: usize,
}

impl RenewalScheduler {
    /// A scheduler with no leases.
    pub fn new(store: Arc<StoreClient>) -> Arc<Self> {
        let (table, handler_speeds, loss_throttle) = Default::default();
        Arc::new(Self {
            is_store_volatile: store.is_volatile(),
            store,
            table,
            handler_speeds,
            loss_throttle,
        })
    }

    /// Starts to renew the claim that was sent at `claimed_at` with `claim_ttl`.
    pub fn start(
        self: &Arc<Self>,
        options: LeaseOptions,
        claimed_at: Instant,
        claim_ttl: Duration,
        has_started: bool,
    ) -> RenewalHandle {
        let delay = match options.is_http_window {
            true => FIRST_RENEWAL_DELAY.min(claim_ttl / 3),
            false => options.get_renewal_interval(),
        };
        let state = Mutex::new(LeaseState {
            valid_until: claimed_at + claim_ttl,
            next_renewal: Some(claimed_at + delay),
            has_started,
            was_renewed: false,
            is_retaking: false,
            is_slow: false,
            is_lost: false,
            is_loss_reported: false,
            is_stopped: false,
            is_recording: false,
        });
        let lease = Arc::new(Lease {
            options,
            claimed_at,
            state,
        });
        let mut table = self.table.lock();
        let index = table.leases.insert(Arc::clone(&lease));
        self.schedule(&mut table, claimed_at + delay.min(PROBE_INTERVAL));
        let scheduler = Arc::clone(self);
        RenewalHandle {
            lease,
            scheduler,
            index,
        }
    }

    /// Ensures that the timer fires by `deadline`.
    fn schedule(self: &Arc<Self>, table: &mut LeaseTable, deadline: Instant) {
        if table.next_deadline.is_none_or(|next| deadline < next) {
            table.next_deadline = Some(deadline);
            background::spawn(Self::run_due_renewals(Arc::downgrade(self), deadline));
        }
    }

    async fn run_due_renewals(this: Weak<Self>, deadline: Instant) {
        sleep_until(deadline.into()).await;
        let Some(this) = this.upgrade() else { return };
        // An earlier timer may have replaced this one.
        if this
            .table
            .lock()
            .next_deadline
            .take_if(|next| *next == deadline)
            .is_none()
        {
            return;
        }
        let (leases, now) = (this.list_leases(), now());
        let mut next_deadline = this.start_probe(&leases, now);
        for lease in leases {
            // Those that are nearly due are included, which bounds the number of passes.
            let horizon = now + (lease.options.get_renewal_interval() / 4).min(RETRY_INTERVAL);
            let mut state = lease.state.lock();
            // A window's first renewal is never early, because it costs a quick call two writes.
            let horizon = if state.was_renewed { horizon } else { now };
            match state.next_renewal {
                None => {}
                Some(due) if due > horizon => {
                    next_deadline = Some(due.min(next_deadline.unwrap_or(due)))
                }
                Some(_) => {
                    state.next_renewal = None;
                    drop(state);
                    background::spawn(Arc::clone(&this).renew_or_report(lease));
                }
            }
        }
        if let Some(deadline) = next_deadline {
            this.schedule(&mut this.table.lock(), deadline);
        }
    }

    fn list_leases(&self) -> Vec<Arc<Lease>> {
        self.table
            .lock()
            .leases
            .iter()
            .map(|(_, lease)| Arc::clone(lease))
            .collect()
    }

    /// Probes one of `leases` if that is due. Returns when the next probe is.
    fn start_probe(self: &Arc<Self>, leases: &[Arc<Lease>], now: Instant) -> Option<Instant> {
        if !self.is_store_volatile || leases.is_empty() {
            return None;
        }
        let is_candidate = |lease: &&Arc<Lease>| {
            now >= lease.claimed_at + PROBE_INTERVAL && lease.state.lock().next_renewal.is_some()
        };
        let candidates: Vec<_> = leases.iter().filter(is_candidate).collect();
        let probe = &mut self.table.lock().probe;
        let is_due = probe
            .last_sent_at
            .is_none_or(|at| now >= at + PROBE_INTERVAL);
        if is_due && !probe.is_in_flight && !candidates.is_empty() {
            let lease = Arc::clone(candidates[probe.sent_count % candidates.len()]);
            *probe = ProbeState {
                last_sent_at: Some(now),
                is_in_flight: true,
                sent_count: probe.sent_count + 1,
            };
            background::spawn(Arc::clone(self).probe_key(lease));
        }
        Some(now + PROBE_INTERVAL)
    }

    /// Renews every lease at once if the store no longer has the key of `lease`.
    async fn probe_key(self: Arc<Self>, lease: Arc<Lease>) {
        let token = &lease.options.token;
        let is_missing = match self.store.read(&token.key).await {
            Ok(Reply::Held(entry)) => !entry.value.starts_with(&token.value),
            reply => reply.is_ok(),
        };
        self.table.lock().probe.is_in_flight = false;
        let has_ended = matches!(
            *lease.state.lock(),
            LeaseState {
                is_stopped: true,
                ..
            } | LeaseState {
                is_recording: true,
                ..
            }
        );
        if is_missing && !has_ended {
            let now = now();
            for lease in self.list_leases() {
                lease
                    .state
                    .lock()
                    .next_renewal
                    .iter_mut()
                    .for_each(|due| *due = now);
            }
            self.schedule(&mut self.table.lock(), now);
        }
    }

    async fn renew_or_report(self: Arc<Self>, lease: Arc<Lease>) {
        if lease
            .options
            .renewal_deadline
            .is_some_and(|deadline| now() >= deadline)
        {
            self.report_loss(&lease, "it has been held for max_hold");
        } else if let Ok(Reply::Held(_)) = self.renew(&lease).await
            && !lease.state.lock().is_recording
        {
            self.report_other_owner(&lease);
        }
    }

    /// Renews the key, claims it again if it is missing, and schedules the next renewal.
    async fn renew(self: &Arc<Self>, lease: &Lease) -> Result<Reply, StoreError> {
        let LeaseOptions {
            token,
            ttl,
            handler,
            ..
        } = &lease.options;
        {
            let mut state = lease.state.lock();
            if state.is_stopped {
                return Ok(Reply::NotFound);
            }
            state.was_renewed = true;
            if lease.options.is_http_window && !std::mem::replace(&mut state.is_slow, true) {
                self.handler_speeds.add_slow_call(handler);
            }
        }
        // `Renew` comes first, because a delayed renewal must not recreate a released key.
        let (value, mut sent_at) = (record::encode_renewed_claim(&token.value), now());
        let mut reply = self
            .store
            .execute(token, Action::Renew(value.clone(), *ttl))
            .await;
        let is_retaking = reply == Ok(Reply::NotFound) && {
            let mut state = lease.state.lock();
            state.is_retaking = !state.is_stopped;
            state.is_retaking
        };
        if is_retaking {
            self.report_loss(lease, "the store no longer had it");
            sent_at = now();
            reply = self.store.execute(token, Action::Record(value, *ttl)).await;
        }
        let (mut state, interval) = (lease.state.lock(), lease.options.get_renewal_interval());
        state.is_retaking = false;
        let next_renewal = match reply {
            Ok(Reply::Applied) => {
                state.valid_until = sent_at + *ttl;
                sent_at + interval
            }
            Err(_) => now() + interval.min(RETRY_INTERVAL),
            // After the call has ended, another owner is no loss.
            Ok(_) if state.is_stopped => return Ok(Reply::NotFound),
            Ok(_) => return reply,
        };
        state.next_renewal = Some(next_renewal);
        drop(state);
        self.schedule(&mut self.table.lock(), next_renewal);
        reply
    }

    fn report_other_owner(&self, lease: &Lease) {
        match lease.options.may_be_superseded {
            true => lease.state.lock().is_lost = true,
            false => self.report_loss(lease, "another request holds it"),
        }
    }

    /// Marks `lease` as lost, and counts and logs that once.
    fn report_loss(&self, lease: &Lease, cause: &str) {
        let mut state = lease.state.lock();
        if !state.has_started || std::mem::replace(&mut state.is_loss_reported, true) {
            return;
        }
        state.is_lost = true;
        drop(state);
        let handler = lease.options.handler;
        telemetry::count_outcome(handler, "lost", "");
        if let Some(suppressed) = self.loss_throttle.try_emit() {
            tracing::warn!(target: "no_repeat", handler, cause, suppressed, "a running request lost its key");
        }
    }
}

impl RenewalHandle {
    /// Renews the key on the background thread, which keeps renewing it if the caller's thread blocks.
    pub async fn renew_now(&self) -> Result<Reply, StoreError> {
        let (scheduler, lease) = (Arc::clone(&self.scheduler), Arc::clone(&self.lease));
        let runtime = background::get_handle().map_err(StoreError::unavailable)?;
        let renewal = runtime.spawn(async move { scheduler.renew(&lease).await });
        renewal.await.map_err(StoreError::unavailable)?
    }

    /// Reports that a write found another call's value in the key.
    pub fn report_other_owner(&self) {
        self.scheduler.report_other_owner(&self.lease);
    }
}

impl Drop for RenewalHandle {
    fn drop(&mut self) {
        self.lease.stop_renewal();
        if self.lease.options.is_http_window {
            let was_slow = self.lease.state.lock().is_slow;
            self.scheduler
                .handler_speeds
                .finish_call(self.lease.options.handler, was_slow);
        }
        self.scheduler.table.lock().leases.try_remove(self.index);
    }
}
