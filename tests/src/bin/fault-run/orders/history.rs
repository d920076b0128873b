//! What the clients of a run record. Times are microseconds of the machine's clock.

use crate::{apps::LogLine, fault::Fault};

/// What a client saw.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// 201, with the response's body and `Location`, which name its row.
    Created {
        body: String,
        location: String,
        is_replayed: bool,
    },
    /// The handler failed, as the request told it to.
    Failed,
    /// 422: the key was already used with another amount.
    AmountRejected,
    InProgress,
    Unavailable,
    /// The connection failed, or the client did not wait for the response.
    Unknown,
    Unexpected(String),
}

/// One request for an order.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub id: u64,
    pub app: usize,
    /// The handler was told to fail.
    pub fails: bool,
    /// In cents. It differs from the order's amount if the client reuses the key.
    pub amount: u64,
    pub sent: u64,
    pub received: u64,
    pub outcome: Outcome,
}

/// One idempotency key of one user, and every request that carried it.
#[derive(Clone, Debug)]
pub struct Order {
    pub user: u64,
    pub key: u64,
    /// In cents.
    pub amount: u64,
    pub attempts: Vec<Attempt>,
    /// A client has stopped retrying without a final response.
    pub is_abandoned: bool,
}

impl Attempt {
    /// Whether the client got 201.
    pub fn is_created(&self) -> bool {
        matches!(self.outcome, Outcome::Created { .. })
    }
}

impl Order {
    /// Whether any attempt got 201.
    pub fn is_accepted(&self) -> bool {
        self.attempts.iter().any(Attempt::is_created)
    }
}

/// A row of the orders table.
#[derive(Clone, Debug)]
pub struct Row {
    pub id: u64,
    pub user: u64,
    pub key: u64,
    /// The id of the attempt whose handler inserted it.
    pub attempt: u64,
    pub amount: u64,
}

/// The orders, the final table, the faults and the apps' log of one run.
#[derive(Default)]
pub struct History {
    pub orders: Vec<Order>,
    pub rows: Vec<Row>,
    pub faults: Vec<Fault>,
    pub log: Vec<LogLine>,
}

/// The body and the `Location` of the response that goes with a row.
pub fn format_receipt(row: u64, attempt: u64) -> (String, String) {
    (format!("row {row} by {attempt}"), format!("/orders/{row}"))
}
