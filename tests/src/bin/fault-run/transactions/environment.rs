//! The processes and links of a run, and fault injection into them.

use fastrand::Rng;
use no_repeat_tests::{ms, relay::Relay, sleep, sql::Postgres};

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
    (FaultKind::CutLink, 3),
    (FaultKind::SlowLink, 1),
    (FaultKind::HoldRequests, 2),
    (FaultKind::LoseReplies, 2),
    (FaultKind::CutAtReply, 2),
    (FaultKind::KillDatabase, 3),
];

/// Three apps on one database, each behind a relay of its own.
pub struct Environment {
    database: Postgres,
    relays: [Relay; APP_COUNT],
    apps: Apps,
    faults: Vec<Fault>,
}

impl Environment {
    pub async fn start(settings: &super::app::Settings) -> Self {
        let database = table::start_database().await;
        let relays = [(); APP_COUNT].map(|()| Relay::start(database.port));
        let arguments = |app: usize| {
            [
                vec![database.url_at(relays[app].port)],
                settings.to_arguments(),
            ]
            .concat()
        };
        Self {
            apps: Apps::start("order-app", arguments).await,
            database,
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
        let app = (kind != FaultKind::KillDatabase).then(|| random.usize(..APP_COUNT));
        let start = now_micros();
        if let Some(app) = app {
            inject_app_fault(kind, &mut self.apps, app, &self.relays[app], random).await;
        } else {
            self.database.kill();
            sleep(ms(random.u64(..500))).await;
            self.database.restart().await;
        }
        self.faults.push(Fault {
            kind,
            app,
            start,
            end: now_micros(),
            recovery_time: STORE_TIMEOUT,
        });
    }

    /// Stops the apps, and reads the table.
    pub async fn into_history(self, orders: Vec<Order>) -> History {
        // A request whose client has disconnected may still be running.
        sleep(2 * LEASE).await;
        History {
            orders,
            log: self.apps.into_log(),
            rows: table::read_rows(&self.database).await,
            faults: self.faults,
        }
    }
}
