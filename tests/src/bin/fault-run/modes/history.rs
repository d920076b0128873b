//! What a run records. Times are microseconds of the machine's clock.

use std::collections::HashMap;

use crate::{apps::LogLine, fault::Fault};

const SECOND: u64 = 1_000_000;

/// The TTLs that the apps' guards use.
#[derive(Clone, Copy, Default)]
pub struct Timing {
    /// Whether these are the guard's defaults. No fault then excuses overlapping runs.
    pub has_defaults: bool,
    /// The `expire` of `window`.
    pub window: u64,
    /// The TTL of a running call's key.
    pub lease: u64,
    /// The `expire` of `replay`.
    pub record_ttl: u64,
}

impl Timing {
    /// The documented defaults. The apps do not set them, so the checker also tests their values.
    pub const DEFAULTS: Self = Self {
        has_defaults: true,
        window: 3 * SECOND,
        lease: 60 * SECOND,
        record_ttl: 24 * 3600 * SECOND,
    };

    /// A window and a lease of `seconds`, so that faults outlast them.
    pub const fn from_ttl(seconds: u64) -> Self {
        Self {
            has_defaults: false,
            window: seconds * SECOND,
            lease: seconds * SECOND,
            record_ttl: (seconds + 5) * SECOND,
        }
    }

    /// How long the slowest handlers run.
    pub fn max_handler_duration(self) -> u64 {
        match self.has_defaults {
            true => 12 * SECOND,
            false => self.lease + SECOND,
        }
    }

    /// The shortest TTL that a claim in `mode` can have.
    pub fn min_claim_ttl(self, mode: Mode) -> u64 {
        match mode {
            Mode::Window => self.window.min(self.lease),
            _ => self.lease,
        }
    }

    /// When the window of a call that was `accepted` and then finished at `end` expires.
    pub fn window_end(self, accepted: u64, end: u64) -> u64 {
        (accepted + self.window).max(end + (self.window / 3).min(10 * SECOND))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Window,
    InFlight,
    Replay,
}

/// What the client saw.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// A handler's response, which names the request that it was made for.
    Answered {
        by: u64,
    },
    Replayed {
        from: u64,
    },
    Refused,
    StoreError,
    /// The connection was reset or cut.
    Unknown,
    /// The connection stayed open, and no response came.
    Hung,
    Unexpected(u16),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub id: u64,
    pub mode: Mode,
    pub user: u64,
    pub key: u64,
    pub app: usize,
    /// The handler was told to fail.
    pub fails: bool,
    pub sent: u64,
    pub received: u64,
    pub outcome: Outcome,
}

/// One run of a handler. It has no end if its process was killed.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub start: u64,
    pub end: Option<u64>,
}

/// The requests, the handler runs, the faults and the apps' log of one run.
#[derive(Default)]
pub struct History {
    pub timing: Timing,
    pub requests: Vec<Request>,
    /// By the id of their request.
    pub runs: HashMap<u64, Vec<Run>>,
    /// In the order of their injection.
    pub faults: Vec<Fault>,
    pub log: Vec<LogLine>,
    pub keys_without_ttl: u64,
}

impl History {
    pub fn get_runs(&self, request: &Request) -> &[Run] {
        self.runs.get(&request.id).map_or(&[], Vec::as_slice)
    }

    /// The faults that `app` could be affected by between `from` and `to`.
    pub fn find_faults(&self, app: usize, from: u64, to: u64) -> impl Iterator<Item = &Fault> {
        let faults = self.faults.iter();
        faults.filter(move |fault| fault.affects(app, from, to))
    }
}
