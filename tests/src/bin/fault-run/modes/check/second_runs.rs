//! Checks that no run starts while an earlier one forbids it, and that no run is cancelled.

use std::collections::BTreeMap;

use super::{Findings, KeyHistory};
use crate::{
    fault::{Fault, FaultKind, TOLERANCE},
    modes::history::{History, Mode, Outcome, Request, Run},
};

pub const CRASHED: &str = "a process was killed in its handler, or before its record was written";
pub const PAUSED: &str = "a process was paused past its TTL";
pub const CUT_OFF: &str = "a process was cut off past its TTL";
pub const NO_PRIMARY: &str = "a running request's TTL ended while there was no primary to renew it";
pub const LOST_WRITE: &str = "a failover lost a write (a violation)";
pub const SAME_PROCESS: &str = "one process ran the key twice at once (a violation)";
pub const UNEXPLAINED: &str = "no fault explains it (a violation)";

/// A run that an earlier run forbids.
struct Conflict<'a> {
    first: &'a Request,
    second: &'a Request,
    /// The second run started before the first had ended.
    is_overlapping: bool,
    /// The fault that explains it, or the kind of violation.
    cause: Result<&'static str, &'static str>,
}

pub fn check_runs(key: &KeyHistory, findings: &mut Findings) {
    let (history, timing) = (key.history, key.history.timing);
    // A run that several earlier runs forbid counts once, as the worst of its conflicts.
    let mut conflicts = BTreeMap::<_, Vec<_>>::new();
    for (index, &(first, run)) in key.runs.iter().enumerate() {
        let Some(end) = key.get_end_time(first, run) else {
            let describe = || key.describe(first.sent, first);
            findings.violations.add("a run never ended", describe);
            continue;
        };
        let forbidden_until = match first.mode {
            _ if first.fails => end,
            Mode::Window if run.end.is_some() => timing.window_end(first.sent, end),
            Mode::Window | Mode::InFlight => end,
            Mode::Replay => end + timing.record_ttl,
        };
        let later_runs = key.runs.iter().enumerate().skip(index + 1);
        for (index, &later) in later_runs.take_while(|(_, (_, run))| run.start < forbidden_until) {
            let conflict = classify_conflict(history, (first, run), later, later.1.start < end);
            conflicts.entry(index).or_default().push(conflict);
        }
    }

    let is_forbidden_overlap = |conflict: &Conflict| timing.has_defaults && conflict.is_overlapping;
    let worst_conflicts = conflicts.into_values().filter_map(|conflicts| {
        (conflicts.into_iter())
            .max_by_key(|conflict| (is_forbidden_overlap(conflict), conflict.cause.is_err()))
    });
    for conflict in worst_conflicts {
        let Conflict { first, second, .. } = conflict;
        let describe = || key.describe(first.sent.min(second.sent), second);
        let (Ok(cause) | Err(cause)) = conflict.cause;
        if is_forbidden_overlap(&conflict) {
            findings.overlapping_runs.increment(cause);
            findings.violations.add("overlapping runs", describe);
            continue;
        }
        findings.second_runs.increment(cause);
        match conflict.cause {
            Ok(_) => findings.explained.add(cause, describe),
            Err(_) => findings.violations.add("ran twice", describe),
        }
    }
}

fn classify_conflict<'a>(
    history: &History,
    (first, first_run): (&'a Request, Run),
    (second, second_run): (&'a Request, Run),
    is_overlapping: bool,
) -> Conflict<'a> {
    let mut faults = history.find_faults(first.app, first.sent, second.received);
    // The run that started later may have claimed first, and then been delayed.
    let explanation = explain_expired_claim(history, first, first_run, second_run.start)
        .or_else(|| explain_expired_claim(history, second, second_run, second_run.start));
    let cause = match explanation {
        Some(_) if is_overlapping && first.app == second.app => Err(SAME_PROCESS),
        Some(cause) => Ok(cause),
        None if faults.any(|fault| fault.kind.is_failover()) => Err(LOST_WRITE),
        None => Err(UNEXPLAINED),
    };
    Conflict {
        first,
        second,
        is_overlapping,
        cause,
    }
}

/// Why `request`'s claim may have expired by `time`, without a renewal or a record.
/// Nothing excuses a claim that is gone before its TTL has passed.
fn explain_expired_claim(
    history: &History,
    request: &Request,
    run: Run,
    time: u64,
) -> Option<&'static str> {
    let ttl = history.timing.min_claim_ttl(request.mode);
    if time < request.sent + ttl {
        return None;
    }
    let finalized_at = match request.outcome {
        Outcome::Answered { .. } => request.received,
        _ => run.end.unwrap_or(time) + TOLERANCE,
    };
    if history.timing.has_defaults
        && was_killed_with_pending_record(history, request, run, finalized_at)
    {
        return Some(CRASHED);
    }
    // A key is renewed after each third of its TTL, so it must survive a shorter fault.
    let outlasts_renewal = |fault: &Fault| fault.end.min(time) >= fault.start + ttl / 2;
    let mut faults = history.find_faults(request.app, request.sent, finalized_at.min(time));
    faults.find_map(|fault| match fault.kind {
        FaultKind::KillApp => {
            (request.mode == Mode::Replay && fault.end >= run.start).then_some(CRASHED)
        }
        kind if kind.affects_only_replicas() || !outlasts_renewal(fault) => None,
        kind if kind.is_failover() => was_running_at_failover(request, fault).then_some(NO_PRIMARY),
        FaultKind::PauseApp => Some(PAUSED),
        _ => Some(CUT_OFF),
    })
}

/// Whether faults delayed the record of `request` past `finalized_at`, until its process was killed.
fn was_killed_with_pending_record(
    history: &History,
    request: &Request,
    run: Run,
    finalized_at: u64,
) -> bool {
    let mut recorded_at = finalized_at;
    for fault in history.find_faults(request.app, run.start, u64::MAX) {
        if fault.start > recorded_at || request.mode != Mode::Replay {
            break;
        }
        match fault.kind {
            FaultKind::KillApp if fault.end >= run.start => return true,
            FaultKind::KillApp => {}
            kind if kind.affects_only_replicas() => {}
            _ => recorded_at = recorded_at.max(fault.recovered_at()),
        }
    }
    false
}

/// Whether `request` claimed before a failover began, and was still running or waiting during it. A
/// claim or a response that succeeded during a failover depends on a write that no replica had.
fn was_running_at_failover(request: &Request, failover: &Fault) -> bool {
    let has_waited =
        request.outcome == Outcome::Unknown || request.received > failover.start + TOLERANCE;
    request.sent <= failover.start && has_waited
}
