//! What all connections of one relay share: its counts, and its bandwidth.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use bstr::ByteSlice;
use tokio::time::Instant;

/// Timers fire late. A link compensates for this much lag, so that it keeps its rate.
const MAX_TIMER_LAG: Duration = Duration::from_millis(5);

#[derive(Default)]
pub struct Traffic {
    pub requests: Direction,
    pub replies: Direction,
}

/// The counters and the bandwidth of one direction.
#[derive(Default)]
pub struct Direction {
    writes: AtomicUsize,
    bytes: AtomicUsize,
    busy_until: Mutex<Option<Instant>>,
    /// Pairs of a pattern and its replacement.
    replacements: Mutex<Vec<(String, String)>>,
}

impl Direction {
    pub fn set_replacements(&self, replacements: &[(&str, &str)]) {
        let pairs = replacements
            .iter()
            .map(|&(from, to)| (from.into(), to.into()));
        *self.replacements.lock().unwrap() = pairs.collect();
    }

    /// Applies `replacements` to `chunk`. A pattern that spans two chunks is not replaced.
    pub fn rewrite(&self, chunk: &[u8]) -> Vec<u8> {
        let mut chunk = chunk.to_vec();
        for (pattern, replacement) in self.replacements.lock().unwrap().iter() {
            chunk = chunk.replace(pattern, replacement);
        }
        chunk
    }

    pub fn record_write(&self, bytes: usize) {
        self.writes.fetch_add(1, Ordering::SeqCst);
        self.bytes.fetch_add(bytes, Ordering::SeqCst);
    }

    pub fn writes(&self) -> usize {
        self.writes.load(Ordering::SeqCst)
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Ordering::SeqCst)
    }

    /// Reserves the link for `bytes` after all earlier reservations. Returns their delivery time.
    pub fn reserve_bandwidth(&self, bytes: usize, megabits_per_second: u32) -> Instant {
        let mut busy_until = self.busy_until.lock().unwrap();
        let earliest = Instant::now() - MAX_TIMER_LAG;
        let start = busy_until.map_or(earliest, |busy| busy.max(earliest));
        let length = Duration::from_micros(bytes as u64 * 8) / megabits_per_second;
        *busy_until.insert(start + length)
    }
}
