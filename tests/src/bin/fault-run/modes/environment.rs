//! The processes and links of a run, and fault injection into them.

use std::time::Duration;

use fastrand::Rng;
use no_repeat_tests::{
    ms,
    relay::{Link, Relay},
    sleep,
    sql::Postgres,
    topology::{Replicated, Topology},
};
use tempfile::NamedTempFile;

use super::{
    StoreTopology,
    app::{self, Settings},
    history::{History, Request},
    replicated,
};
use crate::{
    apps::{APP_COUNT, Apps, pause_process},
    fault::{Fault, FaultKind, STORE_TIMEOUT, choose_short_duration, now_micros},
};

/// How many of 50 faults are of each kind.
pub const REDIS_FAULT_WEIGHTS: &[(FaultKind, usize)] = &[
    (FaultKind::KillApp, 6),
    (FaultKind::PauseApp, 5),
    (FaultKind::CutLink, 4),
    (FaultKind::SlowLink, 4),
    (FaultKind::HoldRequests, 3),
    (FaultKind::LoseReplies, 4),
    (FaultKind::CutAtReply, 3),
    (FaultKind::PauseRedis, 3),
    (FaultKind::KillReplica, 3),
    (FaultKind::PauseReplica, 3),
    (FaultKind::CutOffReplica, 2),
    (FaultKind::SlowReplica, 2),
    (FaultKind::CutOffReplicas, 2),
    (FaultKind::DeposePrimary, 2),
    (FaultKind::KillPrimary, 2),
    (FaultKind::PlannedFailover, 2),
];

/// How many of 25 faults are of each kind.
pub const POSTGRES_FAULT_WEIGHTS: &[(FaultKind, usize)] = &[
    (FaultKind::KillApp, 4),
    (FaultKind::PauseApp, 4),
    (FaultKind::CutLink, 3),
    (FaultKind::SlowLink, 3),
    (FaultKind::HoldRequests, 3),
    (FaultKind::LoseReplies, 3),
    (FaultKind::CutAtReply, 2),
    (FaultKind::KillDatabase, 3),
];

/// The store's servers. Each app connects as its own user, by which the relays identify it.
enum StoreServers {
    Redis(Replicated),
    Postgres(Box<Postgres>, Relay),
}

/// Three apps on one store.
pub struct Environment {
    servers: StoreServers,
    apps: Apps,
    run_log: NamedTempFile,
    history: History,
}

fn format_user_name(app: usize) -> String {
    format!("app{app}")
}

impl StoreServers {
    async fn start(topology: StoreTopology, replica_count: usize) -> Self {
        let users = (0..APP_COUNT).map(format_user_name);
        let topology = match topology {
            StoreTopology::Sentinel => Topology::Sentinel,
            StoreTopology::Cluster => Topology::Cluster,
            StoreTopology::Postgres => {
                let database = Postgres::start().await;
                for user in users {
                    database.run(&format!("CREATE USER {user} SUPERUSER")).await;
                }
                let relay = Relay::start(database.port);
                return Self::Postgres(Box::new(database), relay);
            }
        };
        let acl: String = users
            .map(|user| format!("user {user} on >pw ~* +@all\n"))
            .collect();
        Self::Redis(Replicated::start(topology, replica_count, &acl).await)
    }

    /// The arguments that tell `app` how to connect.
    fn build_app_arguments(&self, app: usize) -> Vec<String> {
        let user = format_user_name(app);
        match self {
            Self::Redis(redis) => {
                let urls = redis.urls().into_iter();
                let flag = (redis.topology == Topology::Cluster).then(|| "--cluster".into());
                let urls = urls.map(|url| url.replace("//", &format!("//{user}:pw@")));
                urls.chain(flag).collect()
            }
            Self::Postgres(database, relay) => {
                vec![
                    database
                        .url_at(relay.port)
                        .replace("postgres@", &format!("{user}@")),
                ]
            }
        }
    }

    /// The SQL store waits for a new connection for three times the timeout.
    fn get_recovery_time(&self) -> u64 {
        match self {
            Self::Redis(_) => STORE_TIMEOUT,
            Self::Postgres(..) => 3 * STORE_TIMEOUT,
        }
    }

    fn set_app_link(&self, app: usize, link: Link) {
        let relays = match self {
            Self::Redis(redis) => &redis.relays[..],
            Self::Postgres(_, relay) => std::slice::from_ref(relay),
        };
        for relay in relays {
            relay.set_for(&format_user_name(app), link);
        }
    }
}

impl Environment {
    pub async fn start(topology: StoreTopology, replica_count: usize, settings: Settings) -> Self {
        let servers = StoreServers::start(topology, replica_count).await;
        let run_log = NamedTempFile::new().unwrap();
        let arguments = |app| {
            let log_path = vec![run_log.path().display().to_string()];
            [
                log_path,
                servers.build_app_arguments(app),
                settings.to_arguments(),
            ]
            .concat()
        };
        Self {
            apps: Apps::start("app", arguments).await,
            servers,
            run_log,
            history: History {
                timing: settings.to_timing(),
                ..History::default()
            },
        }
    }

    pub fn ports(&self) -> [u16; APP_COUNT] {
        self.apps.ports()
    }

    /// Waits for a random interval, injects one fault, and heals it.
    pub async fn inject_fault(&mut self, kind: FaultKind, random: &mut Rng) {
        if let (StoreServers::Redis(redis), true) = (&self.servers, kind.is_failover()) {
            redis.wait_until_stable().await;
        }
        let interval_factor = if self.history.timing.has_defaults {
            2
        } else {
            1
        };
        sleep(ms(random.u64(150..450)) * interval_factor).await;
        let primary = self.inspect_primary().await;
        let duration = self.choose_duration(kind, random);
        let (start, mut app, mut end) = (now_micros(), None, None);
        match &mut self.servers {
            StoreServers::Redis(redis) if kind.is_failover() => {
                end = Some(replicated::replace_primary(redis, kind, primary, random).await);
            }
            StoreServers::Redis(redis) if kind.affects_only_replicas() => {
                replicated::inject_replica_fault(redis, kind, primary, duration, random).await;
            }
            StoreServers::Redis(redis) if kind == FaultKind::PauseRedis => {
                pause_process(&redis.nodes[primary].process, duration).await;
            }
            StoreServers::Postgres(database, _) if kind == FaultKind::KillDatabase => {
                database.kill();
                sleep(duration).await;
                database.restart().await;
            }
            servers => {
                let app = *app.insert(random.usize(..APP_COUNT));
                if let Some(link) = kind.choose_link(400, random) {
                    servers.set_app_link(app, link);
                    sleep(duration).await;
                    servers.set_app_link(app, Link::Healthy);
                } else if kind == FaultKind::KillApp {
                    self.apps.kill_and_restart(app).await;
                } else {
                    self.apps.pause(app, duration).await;
                }
            }
        }
        self.history.faults.push(Fault {
            kind,
            app,
            start,
            end: end.unwrap_or_else(now_micros),
            recovery_time: self.servers.get_recovery_time(),
        });
    }

    fn choose_duration(&self, kind: FaultKind, random: &mut Rng) -> Duration {
        let timing = self.history.timing;
        let (one_in, long_duration) = match kind {
            // A longer pause would cause a failover.
            FaultKind::PauseRedis => return choose_short_duration(random),
            _ if timing.has_defaults => (6, ms(random.u64(4000..=10_000))),
            // It outlasts the 2 s within which the guard must exclude a replica.
            _ if kind.affects_only_replicas() => (4, ms(3000)),
            _ => (10, Duration::from_micros(timing.max_handler_duration())),
        };
        match random.u8(..one_in) {
            0 => long_duration,
            _ => choose_short_duration(random),
        }
    }

    /// Returns the index of the Redis primary, and counts its keys that have no TTL.
    async fn inspect_primary(&mut self) -> usize {
        let StoreServers::Redis(redis) = &self.servers else {
            return 0;
        };
        let primary = redis.primary().await;
        let keyspace: String = redis.nodes[primary].run("INFO keyspace").await;
        let mut numbers = (keyspace.split(['=', ','])).filter_map(|word| word.parse::<u64>().ok());
        if let (Some(key_count), Some(expiring_count)) = (numbers.next(), numbers.next()) {
            self.history.keys_without_ttl += key_count - expiring_count;
        }
        primary
    }

    /// Stops the apps, and reads their logs.
    pub async fn into_history(mut self, requests: Vec<Request>) -> History {
        self.inspect_primary().await;
        // A slow handler whose client has disconnected may still be running.
        let timing = self.history.timing;
        sleep(Duration::from_micros(timing.window) + ms(1500)).await;
        History {
            requests,
            log: self.apps.into_log(),
            runs: app::read_runs(self.run_log.path()),
            ..self.history
        }
    }
}
