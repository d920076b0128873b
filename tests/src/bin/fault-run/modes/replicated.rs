//! Faults of a replicated Redis: lost replicas and failovers.

use std::time::Duration;

use fastrand::Rng;
use no_repeat_tests::{ms, relay::Link, sleep, topology::Replicated};

use crate::fault::{FaultKind, now_micros};

/// Injects a fault into one or all replicas of `primary`, and heals it after `duration`.
pub async fn inject_replica_fault(
    redis: &mut Replicated,
    kind: FaultKind,
    primary: usize,
    duration: Duration,
    random: &mut Rng,
) {
    let replicas = redis.replicas_of(primary);
    let replica = replicas[random.usize(..replicas.len())];
    match kind {
        FaultKind::KillReplica => redis.nodes[replica].process.kill(),
        FaultKind::PauseReplica => redis.nodes[replica].process.signal("STOP"),
        FaultKind::CutOffReplica => {
            redis.isolate_replica(primary, replica, choose_partition(random))
        }
        FaultKind::SlowReplica => {
            redis.set_replication(primary, &[replica], Link::Slow(ms(random.u64(5..400))));
        }
        _ => redis.set_replication(primary, &replicas, choose_partition(random)),
    }
    sleep(duration).await;
    match kind {
        FaultKind::KillReplica => redis.nodes[replica].restart().await,
        FaultKind::PauseReplica => redis.nodes[replica].process.signal("CONT"),
        _ => redis.heal_partition(),
    }
    redis.catch_up(primary).await;
}

/// Causes a failover from `old_primary`, and returns the time at which the new primary was known.
pub async fn replace_primary(
    redis: &mut Replicated,
    kind: FaultKind,
    old_primary: usize,
    random: &mut Rng,
) -> u64 {
    match kind {
        FaultKind::KillPrimary => {
            // A replica on loopback hardly ever lags, so some are made to miss the last writes.
            let mut lagging = redis.replicas_of(old_primary);
            random.shuffle(&mut lagging);
            lagging.truncate(random.usize(1..=lagging.len()));
            redis.set_replication(old_primary, &lagging, Link::Silent);
            sleep(ms(random.u64(20..200))).await;
            redis.nodes[old_primary].process.kill();
            redis.relays[old_primary].set(Link::Cut);
        }
        FaultKind::DeposePrimary => redis.isolate_primary(old_primary, choose_partition(random)),
        _ => redis.fail_over().await,
    }
    let (new_primary, end) = (redis.successor_of(old_primary).await, now_micros());
    // The apps must detect the failover before the old primary is demoted.
    sleep(ms(800)).await;
    if kind == FaultKind::KillPrimary {
        redis.nodes[old_primary].restart().await;
    }
    // The sentinels would demote it too, but only after about 10 s.
    redis.follow(old_primary, new_primary).await;
    redis.heal_partition();
    redis.catch_up(new_primary).await;
    end
}

/// A primary detects a closed replication link at once, but not a silent one.
fn choose_partition(random: &mut Rng) -> Link {
    if random.bool() {
        Link::Cut
    } else {
        Link::Silent
    }
}
