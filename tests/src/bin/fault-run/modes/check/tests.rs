//! The checker must detect the violations in these histories. Times here are milliseconds.

use super::{check_history, refusals::*, second_runs::*};
use crate::{
    fault::{Fault, FaultKind, STORE_TIMEOUT},
    modes::history::{History, Mode, Outcome, Request, Run, Timing},
};

const REFUSED: Option<Outcome> = Some(Outcome::Refused);
const UNAVAILABLE: Option<Outcome> = Some(Outcome::StoreError);

/// Adds a request to app 0 that takes 10 ms. It runs and is answered, unless it has an `outcome`.
pub fn add_request(
    history: &mut History,
    mode: Mode,
    sent: u64,
    outcome: Option<Outcome>,
) -> &mut Request {
    let (id, sent) = (history.requests.len() as u64, sent * 1000);
    if outcome.is_none() {
        let (start, end) = (sent + 1000, Some(sent + 9000));
        history.runs.insert(id, vec![Run { start, end }]);
    }
    history.requests.push(Request {
        id,
        mode,
        user: 0,
        key: 0,
        app: 0,
        fails: false,
        sent,
        received: sent + 10_000,
        outcome: outcome.unwrap_or(Outcome::Answered { by: id }),
    });
    history.requests.last_mut().unwrap()
}

/// A request that ran at 10 s, and another of its key `gap` later, with a TTL of 3 s.
pub fn build_pair(mode: Mode, gap: u64, second: Option<Outcome>) -> History {
    let mut history = History {
        timing: Timing::from_ttl(3),
        ..History::default()
    };
    add_request(&mut history, mode, 10_000, None);
    add_request(&mut history, mode, 10_000 + gap, second);
    history
}

pub fn add_fault(
    mut history: History,
    kind: FaultKind,
    app: Option<usize>,
    start: u64,
    end: u64,
) -> History {
    history.faults.push(Fault {
        kind,
        app,
        start: start * 1000,
        end: end * 1000,
        recovery_time: STORE_TIMEOUT,
    });
    history
}

pub fn get_first_violation(history: &History) -> &'static str {
    let kinds = check_history(history).violations.kinds();
    kinds.first().unwrap_or(&"none")
}

/// The cause of the one second run, which must be a violation exactly if the report says so.
pub fn get_second_run_cause(history: &History) -> &'static str {
    get_only_cause(history, usize::from(history.timing.has_defaults))
}

/// The same for the one refusal by an orphaned claim.
pub fn get_refusal_cause(history: &History) -> &'static str {
    get_only_cause(history, 1 + usize::from(history.timing.has_defaults))
}

fn get_only_cause(history: &History, section: usize) -> &'static str {
    let report = check_history(history);
    let [(cause, 1)] = report.sections[section].parts()[..] else {
        panic!("not exactly one case:\n{report}");
    };
    assert_eq!(
        report.has_passed(),
        !cause.contains("violation"),
        "{report}"
    );
    cause
}

#[test]
fn second_run_is_a_violation_exactly_where_the_mode_forbids_it() {
    for (mode, too_early, late_enough) in [
        (Mode::Window, 2990, 3010),
        (Mode::InFlight, 5, 10),
        (Mode::Replay, 7990, 8020),
    ] {
        assert_eq!(
            get_second_run_cause(&build_pair(mode, too_early, None)),
            UNEXPLAINED
        );
        assert_eq!(
            get_first_violation(&build_pair(mode, late_enough, None)),
            "none"
        );
    }
}

#[test]
fn only_a_long_fault_on_that_app_at_that_time_explains_a_second_run() {
    for (kind, app, start, end, gap, cause) in [
        (FaultKind::PauseApp, Some(0), 10_005, 14_000, 3100, PAUSED),
        (FaultKind::CutLink, Some(0), 10_005, 14_000, 3100, CUT_OFF),
        (FaultKind::KillApp, Some(0), 10_005, 10_050, 3100, CRASHED),
        (
            FaultKind::KillApp,
            Some(0),
            10_005,
            10_050,
            2900,
            UNEXPLAINED,
        ),
        (
            FaultKind::KillApp,
            Some(0),
            10_500,
            10_550,
            3100,
            UNEXPLAINED,
        ),
        (
            FaultKind::PauseApp,
            Some(0),
            10_005,
            14_000,
            2900,
            UNEXPLAINED,
        ),
        (
            FaultKind::PauseApp,
            Some(1),
            10_005,
            14_000,
            3100,
            UNEXPLAINED,
        ),
        (
            FaultKind::PauseApp,
            Some(0),
            10_005,
            10_700,
            3100,
            UNEXPLAINED,
        ),
        (FaultKind::PauseApp, Some(0), 1000, 5000, 3100, UNEXPLAINED),
        (
            FaultKind::CutOffReplicas,
            None,
            10_005,
            14_000,
            3100,
            UNEXPLAINED,
        ),
    ] {
        let history = add_fault(build_pair(Mode::Replay, gap, None), kind, app, start, end);
        assert_eq!(
            get_second_run_cause(&history),
            cause,
            "{kind:?} from {start}"
        );
    }
}

#[test]
fn write_that_a_failover_loses_is_a_violation() {
    for kind in [
        FaultKind::KillPrimary,
        FaultKind::DeposePrimary,
        FaultKind::PlannedFailover,
    ] {
        let cause = |gap, start, end, answered: u64| {
            let mut history = build_pair(Mode::Replay, gap, None);
            history.requests[0].received = answered * 1000;
            get_second_run_cause(&add_fault(history, kind, None, start, end))
        };
        assert_eq!(cause(4000, 10_005, 13_500, 11_000), NO_PRIMARY);
        // The claim was gone before its TTL had passed.
        assert_eq!(cause(2900, 10_005, 12_500, 11_000), LOST_WRITE);
        // The handler started on a primary that was being replaced.
        assert_eq!(cause(4000, 9990, 13_500, 11_000), LOST_WRITE);
        // The response left at once, so the replicas should have had its record.
        assert_eq!(cause(4000, 10_005, 13_500, 10_010), LOST_WRITE);
        // There was a new primary in time for the record.
        assert_eq!(cause(4000, 10_005, 10_500, 11_000), LOST_WRITE);
    }
}

#[test]
fn headline_counts_each_second_run_once_and_a_violation_shows_its_history() {
    let mut history = add_fault(
        build_pair(Mode::Window, 100, None),
        FaultKind::CutLink,
        Some(0),
        9900,
        10_050,
    );
    add_request(&mut history, Mode::Window, 10_200, None);
    let report = check_history(&history).to_string();
    assert!(report.trim_start().starts_with("2 second runs"), "{report}");
    for line in [
        "VIOLATION ran twice (1 of 2): request 1",
        "-100.0 ms  FAULT cut-link on app 0 starts",
        "1.0 ms  request 0 starts its handler",
        "101.0 ms  request 1 starts its handler",
    ] {
        assert!(report.contains(line), "{report}");
    }
}

#[test]
fn refusal_needs_a_claim_that_could_be_live() {
    assert_eq!(
        get_first_violation(&build_pair(Mode::Window, 2000, REFUSED)),
        "none"
    );
    assert_eq!(
        get_refusal_cause(&build_pair(Mode::Window, 4000, REFUSED)),
        NOT_RELEASED
    );
    assert_eq!(
        get_refusal_cause(&build_pair(Mode::InFlight, 11, REFUSED)),
        NOT_RELEASED
    );
    let mut after_failure = build_pair(Mode::Window, 11, REFUSED);
    after_failure.requests[0].fails = true;
    assert_eq!(get_refusal_cause(&after_failure), NOT_RELEASED);
}

#[test]
fn window_of_a_slow_handler_ends_a_third_of_expire_after_it() {
    for (gap, expected) in [(5200, "none"), (5300, "refused with no live claim")] {
        let mut history = build_pair(Mode::Window, gap, REFUSED);
        history.runs.get_mut(&0).unwrap()[0].end = Some(14_000_000);
        history.requests[0].received = 14_001_000;
        assert_eq!(get_first_violation(&history), expected);
    }
}

#[test]
fn window_may_be_longer_by_the_delay_of_the_write_that_ends_it() {
    let delayed = |gap, answered: u64| {
        let mut history = build_pair(Mode::Window, gap, REFUSED);
        history.requests[0].received = answered * 1000;
        add_fault(history, FaultKind::PauseReplica, None, 10_005, 12_000)
    };
    assert_eq!(get_first_violation(&delayed(3500, 10_500)), "none");
    assert_eq!(get_refusal_cause(&delayed(3900, 10_500)), NOT_RELEASED);
    assert_eq!(get_refusal_cause(&delayed(4500, 11_010)), LATE_END);
    assert_eq!(get_refusal_cause(&delayed(5500, 11_010)), NOT_RELEASED);
}

#[test]
fn claim_may_stay_only_while_its_process_is_dead_or_cannot_reach_redis() {
    for (kind, app, end, gap, cause) in [
        (FaultKind::KillApp, Some(0), 10_050, 2900, KILLED),
        (FaultKind::KillApp, Some(0), 10_050, 3400, NOT_RELEASED),
        (FaultKind::KillApp, Some(1), 10_050, 2900, NOT_RELEASED),
        (FaultKind::CutLink, Some(0), 10_500, 400, UNREACHABLE),
        (FaultKind::CutLink, Some(0), 10_500, 2000, NOT_RELEASED),
        (FaultKind::CutLink, Some(1), 10_500, 400, NOT_RELEASED),
        (FaultKind::KillPrimary, None, 12_500, 2600, UNREACHABLE),
        (FaultKind::PauseReplica, None, 12_500, 400, NOT_RELEASED),
    ] {
        let history = add_fault(
            build_pair(Mode::InFlight, gap, REFUSED),
            kind,
            app,
            10_005,
            end,
        );
        assert_eq!(
            get_refusal_cause(&history),
            cause,
            "{kind:?}, {gap} ms later"
        );
    }
}

#[test]
fn claim_that_waited_for_a_replica_and_timed_out_must_be_released() {
    for (refused_at, cause) in [(20_500, AWAITS_REPLICA), (21_500, NOT_RELEASED)] {
        let mut history = build_pair(Mode::InFlight, 10_000, UNAVAILABLE);
        history.requests[1].received = 21_000_000;
        add_request(&mut history, Mode::InFlight, refused_at, REFUSED);
        let history = add_fault(history, FaultKind::PauseReplica, None, 19_900, 23_000);
        assert_eq!(get_refusal_cause(&history), cause);
    }
}

#[test]
fn unavailable_needs_a_fault_and_a_lost_replica_explains_only_two_seconds() {
    let unexplained = "a 503 that no fault explains";
    assert_eq!(
        get_first_violation(&build_pair(Mode::Replay, 20, UNAVAILABLE)),
        unexplained
    );
    for (gap, expected) in [(1900, "none"), (2400, unexplained)] {
        let history = build_pair(Mode::Replay, gap, UNAVAILABLE);
        let history = add_fault(history, FaultKind::KillReplica, None, 10_000, 14_000);
        assert_eq!(get_first_violation(&history), expected);
    }
}

#[test]
fn response_must_come_and_be_the_callers_own() {
    let mut history = build_pair(Mode::Replay, 20, Some(Outcome::Replayed { from: 0 }));
    assert_eq!(get_first_violation(&history), "none");
    history.requests[1].user = 1;
    assert_eq!(get_first_violation(&history), "wrong response");
    let hung = build_pair(Mode::Replay, 20, Some(Outcome::Hung));
    assert_eq!(get_first_violation(&hung), "wrong response");
}

#[test]
fn cancelled_run_key_without_ttl_and_run_without_success_fail() {
    let mut history = build_pair(Mode::InFlight, 20, None);
    history.runs.get_mut(&0).unwrap()[0].end = None;
    assert_eq!(get_first_violation(&history), "a run never ended");
    history.keys_without_ttl = 1;
    assert_eq!(get_first_violation(&history), "a key had no TTL");
    assert_eq!(
        get_first_violation(&History::default()),
        "no request succeeded"
    );
}
