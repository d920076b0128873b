//! The kinds of fault, and the record of one. Times are microseconds of the machine's clock.

use std::time::{Duration, UNIX_EPOCH};

use clap::ValueEnum;
use fastrand::Rng;
use no_repeat_tests::{ms, relay::Link};

/// The time allowed for a write to reach the store, on a machine that runs all processes.
pub const TOLERANCE: u64 = 250_000;
/// The guard's default limit on one call to the store.
pub const STORE_TIMEOUT: u64 = 1_000_000;

pub fn now_micros() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum FaultKind {
    KillApp,
    /// An app is killed while the replies to its commits are in transit.
    KillAppAtCommit,
    PauseApp,
    /// An app is paused while the replies to its commits are in transit.
    PauseAppAtCommit,
    CutLink,
    SlowLink,
    HoldRequests,
    LoseReplies,
    CutAtReply,
    KillDatabase,
    /// Redis is killed, and restarts with no data.
    RestartRedisEmpty,
    PauseRedis,
    KillReplica,
    PauseReplica,
    CutOffReplica,
    SlowReplica,
    /// The primary loses its replicas, but stays the primary.
    CutOffReplicas,
    /// The primary loses all other servers and is replaced, while the apps still reach it.
    DeposePrimary,
    KillPrimary,
    PlannedFailover,
}

impl FaultKind {
    pub fn name(self) -> String {
        self.to_possible_value().unwrap().get_name().into()
    }

    pub fn is_failover(self) -> bool {
        use FaultKind::*;
        matches!(self, DeposePrimary | KillPrimary | PlannedFailover)
    }

    /// The state of an app's link to a server during this fault. `None` if it is not a link fault.
    pub fn choose_link(self, max_delay_ms: u64, random: &mut Rng) -> Option<Link> {
        Some(match self {
            Self::CutLink => Link::Cut,
            Self::SlowLink => Link::Slow(ms(random.u64(5..max_delay_ms))),
            Self::HoldRequests => Link::HoldsRequests,
            Self::LoseReplies => Link::LosesReplies,
            Self::CutAtReply => Link::CutsAtReply,
            _ => return None,
        })
    }

    /// Whether every app can reach the current primary throughout.
    pub fn affects_only_replicas(self) -> bool {
        use FaultKind::*;
        matches!(
            self,
            KillReplica | PauseReplica | CutOffReplica | SlowReplica | CutOffReplicas
        )
    }
}

/// The duration of most faults: shorter than any TTL.
pub fn choose_short_duration(random: &mut Rng) -> Duration {
    ms(random.u64(100..700))
}

/// The kinds of `count` faults in a random order, in proportion to their weights. Even a short run
/// has every kind once before it has any twice.
pub fn schedule_faults(
    weights: &[(FaultKind, usize)],
    count: usize,
    random: &mut Rng,
) -> Vec<FaultKind> {
    let rounds = weights.iter().map(|(_, weight)| *weight).max().unwrap_or(0);
    let sequence = (0..rounds).flat_map(|round| weights.iter().filter(move |kind| kind.1 > round));
    let mut kinds: Vec<_> = sequence
        .cycle()
        .take(count)
        .map(|(kind, _)| *kind)
        .collect();
    random.shuffle(&mut kinds);
    kinds
}

/// A fault that was injected.
#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: FaultKind,
    /// `None` if it affects all apps.
    pub app: Option<usize>,
    pub start: u64,
    /// When it was healed. For a failover, when the new primary was known.
    pub end: u64,
    /// How long after `end` the guard may still wait on a connection that will never reply.
    pub recovery_time: u64,
}

impl Fault {
    /// When the apps must be working again.
    pub fn recovered_at(&self) -> u64 {
        self.end + self.recovery_time + TOLERANCE
    }

    /// Whether it could affect `app` between `from` and `to`.
    pub fn affects(&self, app: usize, from: u64, to: u64) -> bool {
        self.app.is_none_or(|target| target == app)
            && self.start <= to
            && from <= self.recovered_at()
    }
}
