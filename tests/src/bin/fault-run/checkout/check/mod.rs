//! Compares the charges, the rows and the emails with the clients' responses. No fault excuses a
//! violation. Repeated emails are allowed, and counted.

#[cfg(test)]
mod tests;

use std::collections::HashMap;

use super::services::{Ledger, ServiceCall};
use crate::{
    orders::{
        check::{WRONG_RESPONSE, check_orders},
        history::{Attempt, History, Order, Outcome, Row, format_receipt},
    },
    report::{Report, Section},
};

const DOUBLE_CHARGE: &str = "a double charge";
const NO_CHARGE: &str = "an accepted order with no charge";
const NO_EMAIL: &str = "an accepted order with no email";
const WRONG_AMOUNT: &str = "a charge, row or email with another amount than the order";
const UNORDERED_CALL: &str = "a charge or an email that nobody ordered";

pub fn check_history(history: &History, ledger: &Ledger) -> Report {
    let mut charges = group_by_order(ledger.charges.values());
    let mut emails = group_by_order(&ledger.emails);
    let mut double_charges = Section::new("double charges");
    let mut repeated_emails = Section::new("repeated emails");
    let mut report = check_orders(history, |order, rows| {
        let id = (order.user, order.key);
        let charges = charges.remove(&id).unwrap_or_default();
        let emails = emails.remove(&id).unwrap_or_default();
        if charges.len() > 1 {
            double_charges.increment("orders with more than one charge");
        }
        for _ in emails.iter().skip(1) {
            repeated_emails.increment("after an order's first email");
        }
        find_violation(order, rows, &charges, &emails)
    });
    for call in charges.into_values().chain(emails.into_values()).flatten() {
        report
            .violations
            .add(UNORDERED_CALL, || format!(": {call:?}"));
    }
    report.sections.insert(0, double_charges);
    report.sections.insert(3, repeated_emails);
    report
}

/// Groups `calls` by their order's user and key.
fn group_by_order<'a>(
    calls: impl IntoIterator<Item = &'a ServiceCall>,
) -> HashMap<(u64, u64), Vec<&'a ServiceCall>> {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for call in calls {
        groups
            .entry((call.user, call.order_key))
            .or_default()
            .push(call);
    }
    groups
}

fn find_violation(
    order: &Order,
    rows: &[&Row],
    charges: &[&ServiceCall],
    emails: &[&ServiceCall],
) -> Option<&'static str> {
    let call_amounts = charges.iter().chain(emails).map(|call| call.amount);
    let mut amounts = call_amounts.chain(rows.iter().map(|row| row.amount));
    let is_wrong = |attempt: &Attempt| match &attempt.outcome {
        Outcome::Created { body, location, .. } => {
            let receipt = rows.first().map(|row| format_receipt(row.id, row.attempt));
            attempt.amount != order.amount || receipt != Some((body.clone(), location.clone()))
        }
        Outcome::AmountRejected => attempt.amount == order.amount,
        Outcome::Failed => !attempt.fails,
        Outcome::Unexpected(_) => true,
        Outcome::InProgress | Outcome::Unavailable | Outcome::Unknown => false,
    };
    let checks = [
        (DOUBLE_CHARGE, charges.len() > 1),
        (WRONG_RESPONSE, order.attempts.iter().any(is_wrong)),
        (NO_CHARGE, charges.is_empty()),
        (WRONG_AMOUNT, amounts.any(|amount| amount != order.amount)),
        (NO_EMAIL, emails.is_empty()),
    ];
    (checks.into_iter()).find_map(|(violation, is_violated)| is_violated.then_some(violation))
}
