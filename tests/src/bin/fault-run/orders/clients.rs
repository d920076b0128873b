//! Clients that place orders, often twice at once, and retry on any app until a response is final.

use std::{cell::Cell, rc::Rc};

use actix_web::rt::{spawn, task::JoinHandle};
use fastrand::Rng;
use futures_util::future::join_all;
use no_repeat_tests::{
    client::{Connection, Response, post},
    ms, sleep,
};
use tokio::time::timeout;

use super::history::{Attempt, Order, Outcome};
use crate::{apps::APP_COUNT, fault::now_micros};

const CLIENT_COUNT: usize = 24;
/// How long a client delays for one response, in milliseconds.
const RESPONSE_TIMEOUT_MS: u64 = 1500;
/// No fault lasts nearly this long, so an order with no final response by then is a violation.
const RETRY_TIMEOUT: u64 = 30_000_000;

/// The differences between the runs that use these clients.
#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    /// A failing handler returns 402, and some orders always fail. The run counts requests.
    Transactions,
    /// A failing handler returns 500, and some keys are reused with another amount. The run counts
    /// orders.
    Checkout,
}

impl Workload {
    fn failure_status(self) -> u16 {
        match self {
            Self::Transactions => 402,
            Self::Checkout => 500,
        }
    }
}

struct SharedState {
    workload: Workload,
    ports: [u16; APP_COUNT],
    next_id: Cell<u64>,
    next_order: Cell<u64>,
    /// The clients start no order after this many requests or orders.
    target_count: Cell<u64>,
}

impl SharedState {
    fn has_reached_target(&self) -> bool {
        let count = match self.workload {
            Workload::Transactions => &self.next_id,
            Workload::Checkout => &self.next_order,
        };
        count.get() >= self.target_count.get()
    }
}

/// The client tasks of a run.
pub struct Clients {
    shared: Rc<SharedState>,
    tasks: Vec<JoinHandle<Vec<Order>>>,
}

impl Clients {
    pub fn start(mut random: Rng, ports: [u16; APP_COUNT], workload: Workload) -> Self {
        let shared = Rc::new(SharedState {
            workload,
            ports,
            next_id: Cell::new(0),
            next_order: Cell::new(0),
            target_count: Cell::new(u64::MAX),
        });
        let tasks = (0..CLIENT_COUNT).map(|_| spawn(run_client(Rc::clone(&shared), random.fork())));
        Self {
            tasks: tasks.collect(),
            shared,
        }
    }

    /// Stops them after `target_count` requests or orders, and returns all orders.
    pub async fn finish(self, target_count: u64) -> Vec<Order> {
        self.shared.target_count.set(target_count);
        let mut orders = Vec::new();
        for task in self.tasks {
            orders.extend(task.await.unwrap());
        }
        orders
    }
}

/// Which of an order's requests tell the handler to fail.
#[derive(Clone, Copy, PartialEq)]
enum FailurePlan {
    Never,
    /// Each sender's first request fails, and it then retries with the same key.
    FirstAttempt,
    Always,
}

async fn run_client(shared: Rc<SharedState>, mut random: Rng) -> Vec<Order> {
    let mut senders = [(); 3].map(|()| Sender {
        shared: Rc::clone(&shared),
        random: random.fork(),
        connections: Default::default(),
    });
    let mut orders = Vec::<Order>::new();
    while !shared.has_reached_target() {
        // Two users share each key, and must not get each other's response.
        let number = shared.next_order.replace(shared.next_order.get() + 1);
        let mut order = Order {
            user: number % 2,
            key: number / 2,
            amount: random.u64(100..100_000),
            attempts: Vec::new(),
            is_abandoned: false,
        };
        let failure_plan = match random.u8(..10) {
            0 if shared.workload == Workload::Transactions => FailurePlan::Always,
            1 => FailurePlan::FirstAttempt,
            _ => FailurePlan::Never,
        };
        let concurrent_senders = senders[..[1, 1, 2, 3][random.usize(..4)]].iter_mut();
        let sends = concurrent_senders
            .map(|sender| sender.send_with_retries(&order, order.amount, failure_plan));
        for result in join_all(sends).await {
            result.add_to(&mut order);
        }
        let is_abandoned = order.is_abandoned;
        orders.push(order);
        if is_abandoned {
            break;
        }

        // A recent order is sent again, so that replays span faults.
        let index = random.usize(orders.len().saturating_sub(100)..orders.len());
        let earlier = &mut orders[index];
        // After Redis loses a key, a reuse can claim it, and the original amount is then rejected.
        let was_reused = earlier
            .attempts
            .iter()
            .any(|attempt| attempt.amount != earlier.amount);
        if random.u8(..4) == 0 && earlier.is_accepted() && !was_reused {
            let reuses_key = shared.workload == Workload::Checkout && random.u8(..4) == 0;
            let amount = earlier.amount + u64::from(reuses_key);
            let result = senders[0].send_with_retries(earlier, amount, FailurePlan::Never);
            result.await.add_to(earlier);
        }
    }
    orders
}

/// One sender's attempts for an order.
struct RetryResult {
    attempts: Vec<Attempt>,
    is_answered: bool,
}

impl RetryResult {
    fn add_to(self, order: &mut Order) {
        order.attempts.extend(self.attempts);
        order.is_abandoned |= !self.is_answered;
    }
}

/// Sends one request at a time, over one connection to each app.
struct Sender {
    shared: Rc<SharedState>,
    random: Rng,
    connections: [Option<Connection>; APP_COUNT],
}

impl Sender {
    async fn send_with_retries(
        &mut self,
        order: &Order,
        amount: u64,
        failure_plan: FailurePlan,
    ) -> RetryResult {
        let (mut attempts, start) = (Vec::new(), now_micros());
        loop {
            let fails = failure_plan == FailurePlan::Always
                || (failure_plan == FailurePlan::FirstAttempt && attempts.is_empty());
            let attempt = self.send_attempt(order, amount, fails).await;
            let is_answered = match attempt.outcome {
                Outcome::Created { .. } | Outcome::AmountRejected | Outcome::Unexpected(_) => true,
                Outcome::Failed => failure_plan == FailurePlan::Always,
                _ => false,
            };
            attempts.push(attempt);
            if is_answered || now_micros() > start + RETRY_TIMEOUT {
                return RetryResult {
                    attempts,
                    is_answered,
                };
            }
            sleep(ms((10 * attempts.len() as u64).min(100))).await;
        }
    }

    async fn send_attempt(&mut self, order: &Order, amount: u64, fails: bool) -> Attempt {
        let id = self.shared.next_id.replace(self.shared.next_id.get() + 1);
        let app = self.random.usize(..APP_COUNT);
        let port = self.shared.ports[app];
        let failure_status = self.shared.workload.failure_status();
        let request = post(port, "/orders")
            .json(amount.to_string())
            .header("x-id", id)
            .header("x-user", order.user)
            .header("idempotency-key", order.key)
            .header("x-sleep", self.random.u64(..8))
            .header("x-status", if fails { failure_status } else { 201 });
        let disconnects = self.random.u8(..100) == 0;
        let timeout_ms = if disconnects {
            self.random.u64(..12)
        } else {
            RESPONSE_TIMEOUT_MS
        };

        let (sent, mut outcome) = (now_micros(), Outcome::Unknown);
        let connection = match self.connections[app].take() {
            Some(connection) => Ok(connection),
            None => Connection::open(port).await,
        };
        if let Ok(mut connection) = connection {
            if let Ok(Ok(response)) = timeout(ms(timeout_ms), connection.send(&request)).await {
                self.connections[app] = Some(connection);
                outcome = classify_response(&response, failure_status);
            } else {
                connection.reset();
            }
        }
        Attempt {
            id,
            app,
            fails,
            amount,
            sent,
            received: now_micros(),
            outcome,
        }
    }
}

fn classify_response(response: &Response, failure_status: u16) -> Outcome {
    match (response.status, response.summary().as_str()) {
        (201, _) => Outcome::Created {
            body: response.text().into(),
            location: response.header("location").unwrap_or_default().into(),
            is_replayed: response.is_replayed(),
        },
        (status, _) if status == failure_status && !response.is_replayed() => Outcome::Failed,
        (_, "409 request_in_progress") => Outcome::InProgress,
        (422, _) => Outcome::AmountRejected,
        (503, _) => Outcome::Unavailable,
        (_, summary) => Outcome::Unexpected(summary.into()),
    }
}
