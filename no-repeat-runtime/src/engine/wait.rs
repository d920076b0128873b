//! Acquires a key, and waits for its holder where the policy says so.
//!
//! Waiters queue by key, and only the first one queries the store. So they run in order of arrival,
//! and their number does not change the load on the store.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::{classify::AdmissionDecision, instance::Engine, strategy::LockStrategy};
use crate::{
    key_request::{Acquisition, KeyRequest},
    policy::Mode,
    refusal::RefusalReason,
};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Engine {
    /// Acquires the key of `request` within `wait`, or decides what the call gets instead.
    pub(crate) async fn acquire_key(
        &self,
        strategy: LockStrategy<'_>,
        request: &KeyRequest,
        wait: Duration,
    ) -> AdmissionDecision {
        // In `in_flight` every waiter runs, so a new call must not overtake them.
        if request.mode() == Mode::InFlight && !wait.is_zero() {
            return Box::pin(self.wait_for_key(strategy, request, wait, false)).await;
        }
        let decision = match self.try_acquire_key(strategy, request).await {
            Ok(Acquisition::Acquired(permit)) => return AdmissionDecision::Run(permit),
            Ok(Acquisition::Held(holder)) => self.classify_holder(request, &holder),
            Err(error) => return AdmissionDecision::StoreFailed(error),
        };
        let wait = match decision {
            None => self.leases.get_lease(),
            Some(AdmissionDecision::Refuse(RefusalReason::InProgress)) if !wait.is_zero() => wait,
            Some(decision) => return decision,
        };
        Box::pin(self.wait_for_key(strategy, request, wait, true)).await
    }

    /// `is_repeat` says that the key was found held. A store error then never lets the call run.
    async fn wait_for_key(
        &self,
        strategy: LockStrategy<'_>,
        request: &KeyRequest,
        wait: Duration,
        mut is_repeat: bool,
    ) -> AdmissionDecision {
        let (enqueued_at, waiter) = (
            Instant::now(),
            self.running_keys().enqueue_waiter(&request.key),
        );
        let deadline = enqueued_at + wait;
        // The first waiter may be on a blocked worker, so at the deadline each one queries the store.
        let mut shared = timeout_at(deadline, waiter.acquire_lock()).await.ok();
        let mut observation = shared
            .as_deref()
            .cloned()
            .flatten()
            .filter(|(at, _)| *at > enqueued_at);
        let mut last_query = is_repeat.then_some(enqueued_at);
        loop {
            if let Some((queried_at, result)) = observation {
                let decision = match result {
                    Ok(holder) => self.classify_holder(request, &holder),
                    Err(_) if is_repeat => {
                        return AdmissionDecision::Refuse(RefusalReason::StoreUnavailable);
                    }
                    Err(error) => return AdmissionDecision::StoreFailed(error),
                };
                match decision {
                    None | Some(AdmissionDecision::Refuse(RefusalReason::InProgress))
                        if Instant::now() < deadline => {}
                    decision => {
                        return decision
                            .unwrap_or(AdmissionDecision::Refuse(RefusalReason::InProgress));
                    }
                }
                (last_query, is_repeat) = (Some(queried_at), true);
            }
            if let Some(queried_at) = last_query {
                let interval =
                    (enqueued_at.elapsed() / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
                let _ = timeout_at(
                    (queried_at + interval).min(deadline),
                    waiter.wait_for_notification(),
                )
                .await;
            }
            let queried_at = Instant::now();
            observation = match self.try_acquire_key(strategy, request).await {
                Ok(Acquisition::Acquired(permit)) => return AdmissionDecision::Run(permit),
                Ok(Acquisition::Held(holder)) => Some((queried_at, Ok(holder))),
                Err(error) => Some((queried_at, Err(error))),
            };
            if let Some(shared) = &mut shared {
                shared.clone_from(&observation);
            }
        }
    }
}
