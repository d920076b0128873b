//! The checker's rules for overlapping runs and for the default lease. Times are milliseconds.

use super::{check_history, refusals::*, second_runs::*, tests::*};
use crate::{
    fault::FaultKind,
    modes::history::{History, Mode, Outcome, Timing},
};

/// A run from 10 s to 19 s on app 0, which is paused throughout, and another `gap` later on app 1.
fn build_paused_pair(mode: Mode, gap: u64, timing: Timing) -> History {
    let mut history = build_pair(mode, gap, None);
    history.timing = timing;
    history.runs.get_mut(&0).unwrap()[0].end = Some(19_000_000);
    history.requests[0].received = 19_001_000;
    history.requests[1].app = 1;
    add_fault(history, FaultKind::PauseApp, Some(0), 10_005, 18_900)
}

/// A run that is killed at 10 s, and a request `gap` later, with the default TTLs.
fn build_crashed_pair(mode: Mode, gap: u64, second_outcome: Option<Outcome>) -> History {
    let mut history = build_pair(mode, gap, second_outcome);
    history.timing = Timing::DEFAULTS;
    history.runs.get_mut(&0).unwrap()[0].end = None;
    history.requests[0].outcome = Outcome::Unknown;
    // A history with no success fails.
    add_request(&mut history, mode, 1000, None).key = 1;
    add_fault(history, FaultKind::KillApp, Some(0), 10_005, 10_050)
}

#[test]
fn no_fault_excuses_an_overlap_with_default_settings() {
    for mode in [Mode::Window, Mode::InFlight, Mode::Replay] {
        let history = build_paused_pair(mode, 4000, Timing::from_ttl(3));
        assert_eq!(get_second_run_cause(&history), PAUSED);
        let report = check_history(&build_paused_pair(mode, 4000, Timing::DEFAULTS));
        assert_eq!(report.violations.kinds(), ["overlapping runs"]);
        assert!(
            report
                .to_string()
                .trim_start()
                .starts_with("1 overlapping runs")
        );
    }
}

#[test]
fn no_fault_excuses_an_overlap_within_one_process() {
    let mut history = build_paused_pair(Mode::InFlight, 4000, Timing::from_ttl(3));
    history.requests[1].app = 0;
    assert_eq!(get_second_run_cause(&history), SAME_PROCESS);
}

#[test]
fn run_within_a_third_of_expire_after_a_slow_window_handler_is_a_violation() {
    for (gap, expected) in [(9900, "ran twice"), (10_100, "none")] {
        let mut history = build_paused_pair(Mode::Window, gap, Timing::DEFAULTS);
        history.faults.clear();
        assert_eq!(get_first_violation(&history), expected);
    }
}

#[test]
fn crashed_replay_call_runs_again_only_after_the_lease() {
    for (gap, cause) in [(59_000, UNEXPLAINED), (60_100, CRASHED)] {
        let history = build_crashed_pair(Mode::Replay, gap, None);
        assert_eq!(get_second_run_cause(&history), cause);
    }
}

#[test]
fn crashed_call_blocks_its_key_for_at_most_the_lease() {
    for (gap, cause) in [(59_000, KILLED), (61_000, NOT_RELEASED)] {
        let history = build_crashed_pair(Mode::InFlight, gap, Some(Outcome::Refused));
        assert_eq!(get_refusal_cause(&history), cause);
    }
}

#[test]
fn crash_explains_a_second_run_only_while_a_fault_delays_the_record() {
    for (killed_at, cause) in [(11_000, CRASHED), (12_000, UNEXPLAINED)] {
        let mut history = build_pair(Mode::Replay, 61_000, None);
        history.timing = Timing::DEFAULTS;
        let history = add_fault(history, FaultKind::CutLink, Some(0), 10_005, 10_400);
        let history = add_fault(
            history,
            FaultKind::KillApp,
            Some(0),
            killed_at,
            killed_at + 50,
        );
        assert_eq!(get_second_run_cause(&history), cause);
    }
}

#[test]
fn replica_delays_the_release_of_a_disconnected_client_for_at_most_the_timeout() {
    for (gap, cause) in [(400, LATE_RELEASE), (1100, NOT_RELEASED)] {
        let mut history = build_pair(Mode::InFlight, gap, Some(Outcome::Refused));
        history.timing = Timing::DEFAULTS;
        history.requests[0].outcome = Outcome::Unknown;
        add_request(&mut history, Mode::InFlight, 1000, None).key = 1;
        let history = add_fault(history, FaultKind::PauseReplica, None, 10_005, 12_500);
        assert_eq!(get_refusal_cause(&history), cause);
    }
}
