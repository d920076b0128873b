//! The checker must detect the violations in these histories.

use super::*;
use crate::{
    fault::{Fault, FaultKind, STORE_TIMEOUT},
    orders::check::*,
};

/// The response that goes with the row `id`, written by `attempt`.
fn build_created(id: u64, attempt: u64, is_replayed: bool) -> Outcome {
    let (body, location) = format_receipt(id, attempt);
    Outcome::Created {
        body,
        location,
        is_replayed,
    }
}

/// One order with these outcomes, whose attempts with these numbers wrote rows 10, 11 and so on.
/// A killed app would excuse a second run on Redis, and must excuse nothing here.
fn build_history(outcomes: &[Outcome], writers: &[u64]) -> History {
    let attempts = (0..).zip(outcomes).map(|(id, outcome)| Attempt {
        id,
        app: 0,
        fails: *outcome == Outcome::Failed,
        amount: 100,
        sent: id * 10_000,
        received: id * 10_000 + 5000,
        outcome: outcome.clone(),
    });
    let rows = (10..).zip(writers).map(|(id, attempt)| Row {
        id,
        user: 0,
        key: 0,
        attempt: *attempt,
        amount: 100,
    });
    History {
        orders: vec![Order {
            user: 0,
            key: 0,
            amount: 100,
            attempts: attempts.collect(),
            is_abandoned: false,
        }],
        rows: rows.collect(),
        faults: vec![Fault {
            kind: FaultKind::KillApp,
            app: Some(0),
            start: 0,
            end: 50_000,
            recovery_time: STORE_TIMEOUT,
        }],
        log: Vec::new(),
    }
}

fn get_first_violation(history: &History) -> &'static str {
    let kinds = check_history(history).violations.kinds();
    kinds.first().unwrap_or(&"none")
}

#[test]
fn accepted_order_has_exactly_one_row() {
    let replayed = [Outcome::Unknown, build_created(10, 0, true)];
    assert_eq!(get_first_violation(&build_history(&replayed, &[0])), "none");
    assert_eq!(
        get_first_violation(&build_history(&replayed, &[])),
        LOST_ORDER
    );
    let ran_again = build_history(&[Outcome::Unknown, build_created(11, 1, false)], &[0, 1]);
    let report = check_history(&ran_again).to_string();
    assert!(
        report.trim_start().starts_with("1 double orders"),
        "{report}"
    );
    assert!(report.contains("VIOLATION a double order"), "{report}");
    assert!(report.contains("request 0 is sent to app 0, and will write row 10"));
}

#[test]
fn failure_leaves_no_row() {
    assert_eq!(
        get_first_violation(&build_history(&[Outcome::Failed], &[0])),
        FAILED_ROW
    );
    let retried = [Outcome::Failed, build_created(10, 1, false)];
    assert_eq!(get_first_violation(&build_history(&retried, &[1])), "none");
    assert_eq!(
        get_first_violation(&build_history(&retried, &[0])),
        FAILED_ROW
    );
}

#[test]
fn every_response_is_the_rows_and_only_repeats_are_marked() {
    let other_header = Outcome::Created {
        body: format_receipt(10, 0).0,
        location: String::new(),
        is_replayed: true,
    };
    for repeat in [
        build_created(99, 0, true),
        build_created(10, 0, false),
        other_header,
        Outcome::Unexpected("500".into()),
    ] {
        let history = build_history(&[build_created(10, 0, false), repeat], &[0]);
        assert_eq!(get_first_violation(&history), WRONG_RESPONSE);
    }
}

#[test]
fn unanswered_order_stray_row_and_run_without_success_fail() {
    let mut unanswered = build_history(&[Outcome::InProgress], &[]);
    unanswered.orders[0].is_abandoned = true;
    assert_eq!(get_first_violation(&unanswered), NO_RESPONSE);
    let mut stray = build_history(&[build_created(10, 0, false)], &[0, 0]);
    stray.rows[1].user = 1;
    assert_eq!(get_first_violation(&stray), UNORDERED_ROW);
    assert_eq!(
        get_first_violation(&History::default()),
        "no order succeeded"
    );
}
