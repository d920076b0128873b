//! Tracks how many of a primary's replicas must acknowledge a write.
//!
//! The count rises as soon as a replica is listed. It falls only after a grace period, and only if
//! the primary is verified, because a promoted replica also stops acknowledging.

use std::{
    cmp::Reverse,
    collections::HashSet,
    time::{Duration, Instant},
};

use redis::InfoDict;

use super::info::{self, Address, Replica};
use crate::telemetry;

/// How long writes wait for an unresponsive replica before it may be excluded.
const GRACE_PERIOD: Duration = Duration::from_millis(1200);
/// An excluded replica is required again once it lags by less than about this.
const OFFSET_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// The state of one primary's replicas, shared by all of a guard's connections to it.
#[derive(Default)]
pub(super) struct ReplicaTracker {
    /// How many replicas must acknowledge a write.
    pub required_count: usize,
    /// When the first write with too few acknowledgements was sent, if none has had enough since.
    unresponsive_since: Option<Instant>,
    /// The replicas in the latest `INFO`.
    listed: Vec<Replica>,
    /// The replicas that have disappeared from `INFO` since the last exclusion.
    disconnected: HashSet<Address>,
    /// The replicas that are listed, but not counted in `required_count`.
    excluded: HashSet<Address>,
    /// A recent replication offset of the primary, and when it was read.
    offset_sample: Option<(Instant, u64)>,
}

/// Some replica has not acknowledged a write for the whole grace period.
pub(super) struct ReplicaLoss {
    /// When the first unacknowledged write was sent.
    pub since: Instant,
    /// The replicas that the primary still lists. A partition can hide a promotion from it.
    pub listed: Vec<Address>,
    pub disconnected: Vec<Address>,
}

impl ReplicaTracker {
    /// A tracker that requires `required_count` acknowledgements before any replica is listed.
    pub fn new(required_count: usize) -> Self {
        Self {
            required_count,
            ..Self::default()
        }
    }

    /// Applies the primary's `INFO replication`.
    pub fn apply_info(&mut self, replication_info: &InfoDict, now: Instant) {
        let previous = std::mem::replace(&mut self.listed, info::parse_replicas(replication_info));
        let find_listed =
            |address: &Address| (self.listed.iter()).find(|replica| replica.address == *address);
        (self.disconnected).extend(previous.into_iter().map(|replica| replica.address));
        self.disconnected
            .retain(|address| find_listed(address).is_none());

        let mut target_offset = None;
        if (self.offset_sample).is_none_or(|(time, _)| now >= time + OFFSET_SAMPLE_INTERVAL) {
            let offset = replication_info.get("master_repl_offset");
            let sample = self
                .offset_sample
                .replace((now, offset.unwrap_or_default()));
            target_offset = sample.map(|(_, offset)| offset);
        }
        let is_lagging = |replica: &Replica| match replica.offset {
            Some(offset) => target_offset.is_none_or(|target| offset < target),
            None => replica.lag > 0,
        };
        self.excluded
            .retain(|address| find_listed(address).is_some_and(is_lagging));
        let included_count = self.listed.len().saturating_sub(self.excluded.len());
        self.required_count = self.required_count.max(included_count);
    }

    /// Records the reply to `WAIT awaited_count`, and returns whether enough replicas acknowledged.
    pub fn record_acknowledgements(
        &mut self,
        acknowledged_count: usize,
        awaited_count: usize,
        sent_at: Instant,
    ) -> bool {
        if acknowledged_count >= self.required_count {
            self.unresponsive_since.take_if(|since| *since <= sent_at);
            return true;
        }
        if acknowledged_count < awaited_count {
            self.unresponsive_since.get_or_insert(sent_at);
        }
        false
    }

    /// Returns the loss, once a replica has been unresponsive for the grace period.
    pub fn detect_loss(&self, now: Instant) -> Option<ReplicaLoss> {
        let since = (self.unresponsive_since).filter(|since| now >= *since + GRACE_PERIOD)?;
        let listed = self.listed.iter().map(|replica| replica.address.clone());
        Some(ReplicaLoss {
            since,
            listed: listed.collect(),
            disconnected: self.disconnected.iter().cloned().collect(),
        })
    }

    /// Lowers `required_count` to `remaining_count`, unless another connection resolved the loss.
    pub fn exclude_unresponsive_replicas(&mut self, remaining_count: usize) {
        if self.unresponsive_since.take().is_none() || remaining_count >= self.required_count {
            return;
        }
        let lost_count = self.required_count - remaining_count;
        self.required_count = remaining_count;
        (self.listed).sort_by_key(|replica| (Reverse(replica.offset), replica.lag));
        let lagging = self.listed.iter().skip(remaining_count);
        self.excluded = lagging.map(|replica| replica.address.clone()).collect();
        let addresses = self.disconnected.drain().chain(self.excluded.clone());
        let addresses: Vec<_> = addresses.map(|address| address.to_string()).collect();
        telemetry::increment_counter("no_repeat_replicas_lost_total", lost_count as u64);
        tracing::warn!(
            target: "no_repeat", lost_count, remaining_count, replicas = addresses.join(", "),
            "a replica is unresponsive, so writes no longer wait for it"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_info(primary_offset: u64, replica_offsets: &[u64]) -> InfoDict {
        let lines = replica_offsets.iter().enumerate().map(|(index, offset)| {
            format!("slave{index}:ip=::1,port={index},state=online,offset={offset},lag=0\r\n")
        });
        let primary_line = format!("master_repl_offset:{primary_offset}\r\n");
        InfoDict::new(&(lines.collect::<String>() + &primary_line))
    }

    #[test]
    fn stalled_replica_is_excluded_after_the_grace_period_until_it_catches_up() {
        let (mut tracker, start) = (ReplicaTracker::default(), Instant::now());
        tracker.apply_info(&build_info(10, &[10, 10]), start);
        assert!(
            !tracker.record_acknowledgements(0, 0, start),
            "no WAIT was sent"
        );
        assert_eq!(tracker.unresponsive_since, None);

        assert!(!tracker.record_acknowledgements(1, 2, start));
        assert!(tracker.detect_loss(start + GRACE_PERIOD / 2).is_none());
        assert_eq!(
            tracker.detect_loss(start + GRACE_PERIOD).unwrap().since,
            start
        );
        tracker.apply_info(&build_info(20, &[10, 20]), start + GRACE_PERIOD);
        tracker.exclude_unresponsive_replicas(1);
        tracker.apply_info(&build_info(30, &[15, 30]), start + GRACE_PERIOD * 2);
        assert!(tracker.record_acknowledgements(1, 1, start + GRACE_PERIOD * 2));

        tracker.apply_info(&build_info(40, &[30, 40]), start + GRACE_PERIOD * 3);
        assert_eq!(tracker.required_count, 2);
    }

    #[test]
    fn replica_without_an_offset_is_excluded_while_it_lags() {
        let (mut tracker, now) = (ReplicaTracker::default(), Instant::now());
        let build_info = |lag| InfoDict::new(&format!("slave0:ip=a,port=1,state=online,lag={lag}"));
        tracker.apply_info(&build_info(0), now);
        assert!(!tracker.record_acknowledgements(0, 1, now));
        tracker.exclude_unresponsive_replicas(0);
        for (lag, required_count) in [(2, 0), (0, 1)] {
            tracker.apply_info(&build_info(lag), now);
            assert_eq!(tracker.required_count, required_count);
        }
    }

    #[test]
    fn disconnected_replica_is_still_required() {
        let (mut tracker, start) = (ReplicaTracker::default(), Instant::now());
        tracker.apply_info(&build_info(10, &[10]), start);
        tracker.apply_info(&build_info(20, &[]), start + GRACE_PERIOD * 9);
        assert_eq!((tracker.required_count, tracker.disconnected.len()), (1, 1));
    }
}
