//! The processes and links of a run, and fault injection into them.

use fastrand::Rng;
use no_repeat_tests::{ms, redis::Redis, relay::Relay, sleep, sql::Postgres};

use super::services::{Ledger, SharedLedger, start_services};
use crate::{
    apps::{APP_COUNT, Apps},
    fault::{Fault, FaultKind, STORE_TIMEOUT, now_micros},
    orders::{
        LEASE,
        history::{History, Order},
        inject_app_fault, table,
    },
};

/// How many of 25 faults are of each kind.
pub const FAULT_WEIGHTS: &[(FaultKind, usize)] = &[
    (FaultKind::KillApp, 4),
    (FaultKind::KillAppAtCommit, 3),
    (FaultKind::PauseApp, 3),
    (FaultKind::PauseAppAtCommit, 2),
    (FaultKind::CutLink, 2),
    (FaultKind::SlowLink, 1),
    (FaultKind::HoldRequests, 2),
    (FaultKind::LoseReplies, 2),
    (FaultKind::CutAtReply, 2),
    (FaultKind::KillDatabase, 1),
    (FaultKind::RestartRedisEmpty, 3),
];

/// Three apps on one Redis, one database and the mock services.
pub struct Environment {
    redis: Redis,
    database: Postgres,
    ledger: SharedLedger,
    /// Each app's relays to Redis, to the database and to the services.
    relays: [[Relay; 3]; APP_COUNT],
    apps: Apps,
    faults: Vec<Fault>,
}

impl Environment {
    pub async fn start(no_steps: bool) -> Self {
        let (redis, database) = tokio::join!(Redis::start(), table::start_database());
        let (services_port, ledger) = start_services();
        let server_ports = [redis.port, database.port, services_port];
        let relays = [(); APP_COUNT].map(|()| server_ports.map(Relay::start));
        let arguments = |app: usize| {
            let [to_redis, to_database, to_services] = &relays[app];
            let mut arguments = vec![
                to_redis.url(),
                database.url_at(to_database.port),
                to_services.port.to_string(),
            ];
            arguments.extend(no_steps.then(|| "--no-steps".into()));
            arguments
        };
        Self {
            apps: Apps::start("checkout-app", arguments).await,
            redis,
            database,
            ledger,
            relays,
            faults: Vec::new(),
        }
    }

    pub fn ports(&self) -> [u16; APP_COUNT] {
        self.apps.ports()
    }

    /// Waits for a random interval, injects one fault, and heals it.
    pub async fn inject_fault(&mut self, kind: FaultKind, random: &mut Rng) {
        sleep(ms(random.u64(300..800))).await;
        let (start, mut app) = (now_micros(), None);
        match kind {
            FaultKind::RestartRedisEmpty => self.redis.restart().await,
            FaultKind::KillDatabase => self.database.restart().await,
            _ => {
                let app = *app.insert(random.usize(..APP_COUNT));
                let relay = random.choice(&self.relays[app]).unwrap();
                inject_app_fault(kind, &mut self.apps, app, relay, random).await;
            }
        }
        self.faults.push(Fault {
            kind,
            app,
            start,
            end: now_micros(),
            recovery_time: STORE_TIMEOUT,
        });
    }

    /// Stops the apps, and reads the table and the services' ledger.
    pub async fn into_history(self, orders: Vec<Order>) -> (History, Ledger) {
        // A request whose client has disconnected may still be running.
        sleep(2 * LEASE).await;
        let history = History {
            orders,
            log: self.apps.into_log(),
            rows: table::read_rows(&self.database).await,
            faults: self.faults,
        };
        (history, std::mem::take(&mut self.ledger.lock().unwrap()))
    }
}
