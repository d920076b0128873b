//! Checks that each refusal has a request that holds the key, or a claim that its process could not
//! release.

use super::{Findings, KeyHistory};
use crate::{
    fault::{FaultKind, STORE_TIMEOUT, TOLERANCE},
    modes::history::{Mode, Outcome, Request, Run},
};

pub const KILLED: &str = "its process was killed";
pub const UNREACHABLE: &str = "its process could not reach the store at that time";
pub const AWAITS_REPLICA: &str = "its request was still waiting for a replica, and then got 503";
pub const LATE_END: &str = "the write that ends its window was delayed by a replica";
pub const LATE_RELEASE: &str = "its client had disconnected, and a replica delayed its release";
pub const NOT_RELEASED: &str = "a live, connected process could have released it (a violation)";

pub fn check_refusals(key: &KeyHistory, findings: &mut Findings) {
    let mut is_blocked_by_crash = false;
    for refused in (key.requests.iter()).filter(|request| request.outcome == Outcome::Refused) {
        let Some(cause) = classify_refusal(key, refused) else {
            continue;
        };
        findings.orphaned_claims.increment(cause);
        is_blocked_by_crash |= cause == KILLED;
        if cause == NOT_RELEASED {
            let timing = key.history.timing;
            let from = refused
                .sent
                .saturating_sub(timing.window + timing.max_handler_duration());
            let describe = || key.describe(from, refused);
            findings
                .violations
                .add("refused with no live claim", describe);
        }
    }
    if is_blocked_by_crash {
        findings
            .keys_blocked_by_crash
            .increment("for at most one lease");
    }
}

/// Returns why an orphaned claim refused `refused`, or `None` if another request held the key.
fn classify_refusal(key: &KeyHistory, refused: &Request) -> Option<&'static str> {
    let earlier_count = (key.requests).partition_point(|other| other.sent <= refused.received);
    let mut others = (key.requests[..earlier_count].iter().rev())
        .filter(|other| other.id != refused.id)
        .take_while(|other| other.sent + 20 * key.history.timing.lease > refused.sent);
    if (others.clone()).any(|other| get_hold_end(key, other) >= Some(refused.sent)) {
        return None;
    }
    let cause = others.find_map(|other| explain_orphaned_claim(key, other, refused.sent));
    Some(cause.unwrap_or(NOT_RELEASED))
}

/// Until when `request` may hold the key. `None` if it never ran.
fn get_hold_end(key: &KeyHistory, request: &Request) -> Option<u64> {
    let run = *key.history.get_runs(request).first()?;
    let finalized_at = match request.outcome {
        Outcome::Answered { .. } => request.received,
        _ => key.get_end_time(request, run)? + TOLERANCE,
    };
    let Some(end) = run.end.filter(|_| keeps_window(request)) else {
        return Some(finalized_at);
    };
    // The write that ends a window carries a relative TTL, so its own delay extends the window.
    let write_delay = finalized_at.saturating_sub(end);
    Some(key.history.timing.window_end(run.start, end) + write_delay + TOLERANCE)
}

fn keeps_window(request: &Request) -> bool {
    request.mode == Mode::Window && !request.fails
}

/// Why a claim of `request` may still be in the store at `time`, after it should have been released.
fn explain_orphaned_claim(key: &KeyHistory, request: &Request, time: u64) -> Option<&'static str> {
    let history = key.history;
    let run = history.get_runs(request).first();
    let abandoned_at = match (request.outcome, run) {
        (Outcome::Answered { .. } | Outcome::StoreError, _) => request.received,
        (_, Some(run)) => key.get_end_time(request, *run)?,
        // Its claim may have continued after the client disconnected.
        (Outcome::Unknown, None) => request.received + STORE_TIMEOUT,
        // Only a slow claim can have been sent twice, and have left a duplicate.
        _ if request.received < request.sent + TOLERANCE => return None,
        _ => request.received,
    };
    // A write that ends a window may be applied long after its call has timed out.
    let has_timed_out = |run: &Run| {
        run.end
            .is_some_and(|end| abandoned_at + TOLERANCE > end + STORE_TIMEOUT)
    };
    let is_open = run.is_some_and(|run| request.outcome == Outcome::Unknown || has_timed_out(run));
    let late_write_ttl = u64::from(is_open && keeps_window(request)) * history.timing.window;
    // Each fault that starts before the release is applied postpones it.
    let (mut released, mut awaits_replica) = (abandoned_at + TOLERANCE, false);
    for fault in history.find_faults(request.app, request.sent, u64::MAX) {
        if fault.start > released {
            break;
        }
        if fault.kind == FaultKind::KillApp {
            if fault.end >= request.sent {
                return (time <= fault.end + history.timing.lease + TOLERANCE).then_some(KILLED);
            }
        } else if fault.kind.affects_only_replicas() {
            let has_disconnected = request.outcome == Outcome::Unknown && run.is_some();
            if history.timing.has_defaults
                && has_disconnected
                && time <= abandoned_at + STORE_TIMEOUT
            {
                return Some(LATE_RELEASE);
            }
            awaits_replica = run.is_none() && time <= abandoned_at + TOLERANCE;
            if late_write_ttl > 0 && time <= abandoned_at + STORE_TIMEOUT + late_write_ttl {
                return Some(LATE_END);
            }
        } else {
            released = released.max(fault.recovered_at());
            if time <= released + late_write_ttl {
                return Some(UNREACHABLE);
            }
        }
    }
    awaits_replica.then_some(AWAITS_REPLICA)
}
