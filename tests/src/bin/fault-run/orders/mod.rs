//! What the `transactions` and `checkout` runs share: clients, history, table and common checks.

pub mod check;
pub mod clients;
pub mod history;
pub mod table;

use std::time::Duration;

use fastrand::Rng;
use no_repeat_tests::{
    ms,
    relay::{Link, Relay},
    sleep,
};

use crate::{
    apps::Apps,
    fault::{FaultKind, choose_short_duration},
};

/// The apps' lease. It is short, so that pauses and link faults outlast it.
pub const LEASE: Duration = Duration::from_secs(1);

/// Injects a fault into the process `app`, or into its link through `relay`, and heals it.
pub async fn inject_app_fault(
    kind: FaultKind,
    apps: &mut Apps,
    app: usize,
    relay: &Relay,
    random: &mut Rng,
) {
    let duration = match random.u8(..8) {
        0 => 2 * LEASE,
        _ => choose_short_duration(random),
    };
    if matches!(
        kind,
        FaultKind::KillAppAtCommit | FaultKind::PauseAppAtCommit
    ) {
        // What the app has sent is still delivered. On a slow link, much of that is a `COMMIT`.
        relay.set(Link::Slow(ms(10)));
        sleep(ms(random.u64(100..250))).await;
    }
    if let Some(link) = kind.choose_link(150, random) {
        relay.set(link);
        sleep(duration).await;
    } else if matches!(kind, FaultKind::KillApp | FaultKind::KillAppAtCommit) {
        apps.kill_and_restart(app).await;
    } else {
        apps.pause(app, duration).await;
    }
    if kind == FaultKind::LoseReplies {
        // A handler's own statement has no timeout. This stands for TCP's retransmission timeout.
        relay.set(Link::Cut);
        sleep(ms(50)).await;
    }
    relay.set(Link::Healthy);
}
