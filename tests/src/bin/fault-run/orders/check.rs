//! The parts of the checkers that the `transactions` and `checkout` runs share.

use std::collections::HashMap;

use super::history::{Attempt, History, Order, Outcome, Row};
use crate::{
    cost::{Costs, Delay},
    report::{CaseSet, Report, Section},
    timeline::{MAX_LINE_COUNT, Timeline},
};

pub const DOUBLE_ORDER: &str = "a double order";
pub const LOST_ORDER: &str = "a lost order";
pub const UNORDERED_ROW: &str = "a row that nobody ordered";
pub const WRONG_RESPONSE: &str = "a response that is not the row's";
pub const NO_RESPONSE: &str = "an order with no final response";

/// Counts each order's rows, and applies the run's own `find_violation` to each order and its rows.
pub fn check_orders(
    history: &History,
    mut find_violation: impl FnMut(&Order, &[&Row]) -> Option<&'static str>,
) -> Report {
    let mut rows = HashMap::<_, Vec<_>>::new();
    for row in &history.rows {
        rows.entry((row.user, row.key)).or_default().push(row);
    }
    let mut double_orders = Section::new("double orders");
    let mut lost_orders = Section::new("lost orders");
    let mut orders = Section::new("orders");
    let mut requests = Section::new("requests");
    let mut violations = CaseSet::default();
    for order in &history.orders {
        let rows = rows.remove(&(order.user, order.key)).unwrap_or_default();
        orders.increment(classify_order(order));
        for attempt in &order.attempts {
            requests.increment(classify_outcome(&attempt.outcome));
        }
        let row_violation = match rows.len() {
            2.. => {
                double_orders.increment("with more than one row");
                Some(DOUBLE_ORDER)
            }
            0 if order.is_accepted() => {
                lost_orders.increment("accepted, with no row");
                Some(LOST_ORDER)
            }
            _ => order.is_abandoned.then_some(NO_RESPONSE),
        };
        if let Some(violation) = row_violation.or(find_violation(order, &rows)) {
            violations.add(violation, || describe_order(history, order, &rows));
        }
    }
    for row in rows.into_values().flatten() {
        violations.add(UNORDERED_ROW, || format!(": {row:?}"));
    }
    if history.rows.is_empty() {
        violations.add("no order succeeded", String::new);
    }

    let attempts = history.orders.iter().flat_map(|order| &order.attempts);
    let delays = attempts.map(|attempt| Delay {
        app: attempt.app,
        from: attempt.sent,
        to: attempt.received,
        ended_in_503: attempt.outcome == Outcome::Unavailable,
    });
    Report {
        sections: vec![double_orders, lost_orders, orders, requests],
        costs: Costs::new(&history.faults, delays),
        explained: CaseSet::default(),
        violations,
    }
}

fn classify_order(order: &Order) -> &'static str {
    let replays = order
        .attempts
        .iter()
        .filter_map(|attempt| match attempt.outcome {
            Outcome::Created { is_replayed, .. } => Some(is_replayed),
            _ => None,
        });
    match replays.min() {
        Some(false) => "accepted",
        Some(true) => "accepted, though the first response never arrived",
        None if order.is_abandoned => "never answered",
        None => "failed",
    }
}

fn classify_outcome(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Created { is_replayed, .. } if *is_replayed => "replayed",
        Outcome::Created { .. } | Outcome::Failed => "answered by their handler",
        Outcome::AmountRejected => "rejected for another amount",
        Outcome::InProgress => "refused",
        Outcome::Unavailable => "given 503",
        Outcome::Unknown => "reset or cut",
        Outcome::Unexpected(_) => "given an unexpected response",
    }
}

/// Formats the attempts of `order`, with the faults and the log lines of that time.
fn describe_order(history: &History, order: &Order, rows: &[&Row]) -> String {
    let attempts = order.attempts.iter();
    let from = attempts.clone().map(|attempt| attempt.sent).min();
    let to = attempts.clone().map(|attempt| attempt.received).max();
    let (from, to) = (from.unwrap_or(0), to.unwrap_or(0));
    let mut timeline = Timeline::new(&history.faults, &history.log, from, to);
    let find_row = |attempt: &Attempt| rows.iter().find(|row| row.attempt == attempt.id);
    // Attempts with a row or a 201 are shown first.
    let mut attempts: Vec<_> = attempts.collect();
    attempts.sort_by_key(|attempt| (find_row(attempt).is_none(), !attempt.is_created()));
    for attempt in attempts.into_iter().take(MAX_LINE_COUNT) {
        let (id, app, outcome) = (attempt.id, attempt.app, &attempt.outcome);
        let row = find_row(attempt).map(|row| format!(", and will write row {}", row.id));
        let row = row.unwrap_or_default();
        timeline.add(
            attempt.sent,
            format!("request {id} is sent to app {app}{row}"),
        );
        timeline.add(attempt.received, format!("request {id} ends: {outcome:?}"));
    }
    let (key, user, events) = (order.key, order.user, timeline.into_text());
    format!(
        ": key {key} of user {user}, with {} rows{events}",
        rows.len()
    )
}
