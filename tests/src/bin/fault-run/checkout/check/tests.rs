//! The checker must detect the violations in these histories.

use super::*;
use crate::{
    fault::{Fault, FaultKind, STORE_TIMEOUT},
    orders::check::*,
};

fn build_call(idempotency_key: &str) -> ServiceCall {
    ServiceCall {
        idempotency_key: idempotency_key.into(),
        user: 0,
        order_key: 0,
        amount: 100,
    }
}

fn add_attempt(history: &mut History, amount: u64, outcome: Outcome) {
    let attempts = &mut history.orders[0].attempts;
    let id = attempts.len() as u64;
    attempts.push(Attempt {
        id,
        app: 0,
        fails: false,
        amount,
        sent: id * 10_000,
        received: id * 10_000 + 5000,
        outcome,
    });
}

fn build_created(row_id: u64) -> Outcome {
    let (body, location) = format_receipt(row_id, 0);
    Outcome::Created {
        body,
        location,
        is_replayed: false,
    }
}

/// Checks a valid history after `corrupt` has changed it. In it, an app is killed after it has
/// inserted the row, and a retry completes the order.
fn check_corrupted(corrupt: impl FnOnce(&mut History, &mut Ledger)) -> Report {
    let mut history = History {
        orders: vec![Order {
            user: 0,
            key: 0,
            amount: 100,
            attempts: Vec::new(),
            is_abandoned: false,
        }],
        rows: vec![Row {
            id: 10,
            user: 0,
            key: 0,
            attempt: 0,
            amount: 100,
        }],
        faults: vec![Fault {
            kind: FaultKind::KillApp,
            app: Some(0),
            start: 0,
            end: 50_000,
            recovery_time: STORE_TIMEOUT,
        }],
        log: Vec::new(),
    };
    add_attempt(&mut history, 100, Outcome::Unknown);
    add_attempt(&mut history, 100, build_created(10));
    let mut ledger = Ledger {
        charges: [("a".into(), build_call("a"))].into(),
        emails: vec![build_call("b")],
    };
    corrupt(&mut history, &mut ledger);
    check_history(&history, &ledger)
}

#[test]
fn repeated_email_is_counted_and_a_rejected_reuse_is_allowed() {
    let report = check_corrupted(|history, ledger| {
        ledger.emails.push(build_call("b"));
        add_attempt(history, 101, Outcome::AmountRejected);
    });
    assert!(report.has_passed(), "{report}");
    assert!(report.to_string().contains("1 repeated emails"), "{report}");
}

#[test]
fn double_charge_is_the_headline() {
    let report = check_corrupted(|_, ledger| {
        ledger.charges.insert("c".into(), build_call("c"));
    });
    assert_eq!(report.violations.kinds(), [DOUBLE_CHARGE]);
    assert!(
        report
            .to_string()
            .trim_start()
            .starts_with("1 double charges")
    );
}

#[test]
fn each_missing_extra_or_unequal_effect_is_a_violation() {
    type Corruption = fn(&mut History, &mut Ledger);
    let cases: [(_, Corruption); _] = [
        (DOUBLE_ORDER, |history, _| {
            history.rows.extend_from_within(..)
        }),
        (NO_CHARGE, |_, ledger| ledger.charges.clear()),
        (NO_EMAIL, |_, ledger| ledger.emails.clear()),
        (LOST_ORDER, |history, _| history.rows[0].user = 1),
        (WRONG_AMOUNT, |history, _| history.rows[0].amount = 99_900),
        (WRONG_AMOUNT, |_, ledger| {
            ledger.charges.get_mut("a").unwrap().amount = 1
        }),
        (UNORDERED_CALL, |_, ledger| ledger.emails[0].user = 1),
        (NO_RESPONSE, |history, _| {
            history.orders[0].is_abandoned = true
        }),
        (WRONG_RESPONSE, |history, _| {
            add_attempt(history, 100, build_created(11))
        }),
        (WRONG_RESPONSE, |history, _| {
            add_attempt(history, 101, build_created(10))
        }),
        (WRONG_RESPONSE, |history, _| {
            add_attempt(history, 100, Outcome::AmountRejected)
        }),
        (WRONG_RESPONSE, |history, _| {
            add_attempt(history, 100, Outcome::Failed)
        }),
    ];
    for (expected, corrupt) in cases {
        let report = check_corrupted(corrupt);
        assert!(
            report.violations.kinds().contains(&expected),
            "{expected}: {report}"
        );
    }
}
