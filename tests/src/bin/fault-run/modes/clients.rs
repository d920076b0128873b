//! Clients that send colliding keys to all apps, and record the responses.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    pin::pin,
    rc::Rc,
    time::Duration,
};

use actix_web::rt::{spawn, task::JoinHandle};
use fastrand::Rng;
use no_repeat_tests::{
    client::{Connection, Response, post},
    ms, sleep, wait_until,
};
use tokio::time::timeout;

use super::history::{Mode, Outcome, Request, Timing};
use crate::{apps::APP_COUNT, fault::now_micros};

/// Each app has its own clients, so that pausing one app does not stop the load on the others.
const CLIENTS_PER_APP: usize = 24;
/// The keys below this number are requested throughout the run.
const HOT_KEY_COUNT: u64 = 20;
/// The keys from this number on belong to slow calls.
const FIRST_SLOW_KEY: u64 = 1 << 40;
const MODES: [Mode; 3] = [Mode::Window, Mode::InFlight, Mode::Replay];

/// A mode, a user and that user's idempotency key.
type RequestKey = (Mode, u64, u64);

/// What the clients send.
#[derive(Clone, Copy)]
pub struct Workload {
    pub timing: Timing,
    /// How many additional clients send only slow requests, for each app and mode.
    pub slow_call_count: usize,
    /// The microseconds between two requests of the whole run. With 0, requests are not paced.
    pub request_interval: u64,
    pub no_guard: bool,
}

/// Why a key is sent again.
#[derive(Clone, Copy, PartialEq)]
enum RepeatReason {
    /// To detect a lost key. It is retried after a 503.
    Probe,
    /// The first request got no response in time. It is retried after a 503 or a 409.
    Retry,
}

struct SharedState {
    workload: Workload,
    started_at: u64,
    next_id: Cell<u64>,
    /// The clients stop after this many requests.
    target_count: Cell<u64>,
    /// By the time at which they are due, and the id of the request that scheduled them.
    scheduled_repeats: RefCell<BTreeMap<(u64, u64), (RequestKey, RepeatReason)>>,
    /// The latest key of each slow client, by its app, mode and index.
    slow_keys: RefCell<BTreeMap<(usize, Mode, usize), RequestKey>>,
}

impl SharedState {
    fn schedule_repeat(&self, delay: u64, id: u64, key: RequestKey, reason: RepeatReason) {
        let mut repeats = self.scheduled_repeats.borrow_mut();
        repeats.insert((now_micros() + delay, id), (key, reason));
    }

    fn pop_due_repeat(&self) -> Option<(RequestKey, RepeatReason)> {
        let mut repeats = self.scheduled_repeats.borrow_mut();
        let first = repeats.first_entry()?;
        (first.key().0 <= now_micros()).then(|| first.remove())
    }
}

/// The client tasks of a run.
pub struct Clients {
    shared: Rc<SharedState>,
    tasks: Vec<JoinHandle<Vec<Request>>>,
}

impl Clients {
    pub fn start(mut random: Rng, ports: [u16; APP_COUNT], workload: Workload) -> Self {
        let shared = Rc::new(SharedState {
            workload,
            started_at: now_micros(),
            next_id: Cell::new(0),
            target_count: Cell::new(u64::MAX),
            scheduled_repeats: RefCell::default(),
            slow_keys: RefCell::default(),
        });
        let slow_roles =
            (0..workload.slow_call_count).flat_map(|index| MODES.map(|mode| Some((mode, index))));
        let mut tasks = Vec::new();
        for slow_role in slow_roles.chain([None; CLIENTS_PER_APP]) {
            for (app, port) in ports.into_iter().enumerate() {
                let client = Client {
                    shared: Rc::clone(&shared),
                    random: random.fork(),
                    app,
                    port,
                    slow_role,
                    connection: None,
                };
                tasks.push(spawn(client.send_requests()));
            }
        }
        Self { shared, tasks }
    }

    /// Stops them after `target_count` requests, and returns all requests.
    pub async fn finish(self, target_count: u64) -> Vec<Request> {
        // The repeats of the last fault's keys are not due yet.
        sleep(Duration::from_micros(self.shared.workload.timing.window)).await;
        self.shared.target_count.set(target_count);
        let mut requests = Vec::new();
        for task in self.tasks {
            requests.extend(task.await.unwrap());
        }
        requests
    }
}

/// Sends one request at a time to one app.
struct Client {
    shared: Rc<SharedState>,
    random: Rng,
    app: usize,
    port: u16,
    /// The mode and the index of a client that sends only slow requests.
    slow_role: Option<(Mode, usize)>,
    connection: Option<Connection>,
}

impl Client {
    async fn send_requests(mut self) -> Vec<Request> {
        let (shared, mut requests) = (Rc::clone(&self.shared), Vec::new());
        while shared.next_id.get() < shared.target_count.get() {
            let id = shared.next_id.replace(shared.next_id.get() + 1);
            let due_at = shared.started_at + id * shared.workload.request_interval;
            if let Some(delay) = due_at.checked_sub(now_micros()) {
                sleep(Duration::from_micros(delay)).await;
            }
            wait_until("the app listens", async || {
                if self.connection.is_none() {
                    self.connection = Connection::open(self.port).await.ok();
                }
                self.connection.is_some()
            })
            .await;
            let (key, repeat_reason) = self.choose_key(id);
            let request = self.send_request(id, key).await;
            self.schedule_follow_up(&request, repeat_reason);
            if request.outcome == Outcome::StoreError {
                // Without a delay, fast 503s would be most of the run.
                sleep(ms(20)).await;
            }
            requests.push(request);
        }
        requests
    }

    /// Most keys collide within milliseconds. Hot keys and the keys of slow calls make requests
    /// meet running handlers and the ends of windows.
    fn choose_key(&mut self, id: u64) -> (RequestKey, Option<RepeatReason>) {
        let mut slow_keys = self.shared.slow_keys.borrow_mut();
        if let Some((mode, index)) = self.slow_role {
            let key = (mode, 0, FIRST_SLOW_KEY + id);
            slow_keys.insert((self.app, mode, index), key);
            return (key, None);
        }
        if let Some((key, reason)) = self.shared.pop_due_repeat() {
            return (key, Some(reason));
        }
        let (mode, user) = (MODES[self.random.usize(..3)], self.random.u64(..2));
        let key = match (
            self.random.u8(..100),
            self.random.choice(slow_keys.values()),
        ) {
            (..15, _) => (mode, user, self.random.u64(..HOT_KEY_COUNT)),
            (15..25, Some(slow_key)) => *slow_key,
            _ => (mode, user, HOT_KEY_COUNT + id / 24 + self.random.u64(..3)),
        };
        (key, None)
    }

    /// A key that a failover loses is detected only if it is sent again. So half of the keys that
    /// should persist are repeated seconds later, until the store has processed the repeat.
    fn schedule_follow_up(&mut self, request: &Request, repeat_reason: Option<RepeatReason>) {
        let timing = self.shared.workload.timing;
        let is_cold = request.key >= HOT_KEY_COUNT;
        let persists = request.mode != Mode::InFlight && !request.fails && is_cold;
        let (delay, reason) = match (request.outcome, repeat_reason) {
            (Outcome::StoreError, Some(reason)) => (200_000, reason),
            (Outcome::Answered { .. }, None) if persists && self.random.bool() => {
                (self.random.u64(..timing.window), RepeatReason::Probe)
            }
            (Outcome::Unknown, _) | (Outcome::Refused, Some(RepeatReason::Retry))
                if timing.has_defaults && is_cold =>
            {
                (1_000_000, RepeatReason::Retry)
            }
            _ => return,
        };
        let key = (request.mode, request.user, request.key);
        self.shared.schedule_repeat(delay, request.id, key, reason);
    }

    /// How long the handler of `key` sleeps, in milliseconds.
    fn choose_handler_duration(&mut self, key: u64) -> u64 {
        let timing = self.shared.workload.timing;
        let max_ms = timing.max_handler_duration() / 1000;
        if self.slow_role.is_some() {
            self.random.u64(timing.window / 1000 + 1000..=max_ms)
        } else if !timing.has_defaults && key < HOT_KEY_COUNT && self.random.u32(..300) == 0 {
            max_ms
        } else {
            self.random.u64(..12)
        }
    }

    async fn send_request(&mut self, id: u64, request_key: RequestKey) -> Request {
        let ((mode, user, key), workload) = (request_key, self.shared.workload);
        let fails = self.random.u8(..5) == 0;
        let path = match mode {
            Mode::Window => "/window",
            Mode::InFlight => "/in_flight",
            Mode::Replay => "/replay",
        };
        let mut request = post(self.port, path)
            .header("x-id", id)
            .header("x-user", user)
            .header("idempotency-key", key)
            .header("x-sleep", self.choose_handler_duration(key))
            .header("x-status", if fails { 500 } else { 201 });
        if workload.no_guard {
            request = request.header("x-no-guard", 1);
        }

        let disconnects = self.random.u8(..100) == 0 && self.slow_role.is_none();
        let response_timeout = match disconnects {
            true => ms(self.random.u64(..8)),
            false => 5 * Duration::from_micros(workload.timing.max_handler_duration()),
        };
        let (mut connection, sent) = (self.connection.take().unwrap(), now_micros());
        let result = {
            let mut exchange = pin!(timeout(response_timeout, connection.send(&request)));
            // A request that outlasts the window is sent again while it is still pending.
            let retry_delay = Duration::from_micros(workload.timing.window) + ms(200);
            match timeout(retry_delay, &mut exchange).await {
                Ok(result) => result,
                Err(_) => {
                    if workload.timing.has_defaults {
                        (self.shared).schedule_repeat(0, id, request_key, RepeatReason::Retry);
                    }
                    exchange.await
                }
            }
        };
        let outcome = match result {
            Ok(Ok(response)) => {
                self.connection = Some(connection);
                classify_response(&response)
            }
            Err(_) if !disconnects => Outcome::Hung,
            _ => {
                connection.reset();
                Outcome::Unknown
            }
        };
        Request {
            id,
            mode,
            user,
            key,
            app: self.app,
            fails,
            sent,
            received: now_micros(),
            outcome,
        }
    }
}

fn classify_response(response: &Response) -> Outcome {
    match (response.status, response.text().parse()) {
        (_, Ok(from)) if response.is_replayed() => Outcome::Replayed { from },
        (_, Ok(by)) => Outcome::Answered { by },
        (409, _) => Outcome::Refused,
        (503, _) => Outcome::StoreError,
        (status, _) => Outcome::Unexpected(status),
    }
}
