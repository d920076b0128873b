//! A call's request for a key, and the possible results.

use std::time::Duration;

use crate::{
    key::Key,
    policy::{Mode, ResolvedPolicy},
    record::{Fingerprint, legacy::LegacyKey},
    settings::{MAX_DURATION, clamp_ttl},
    store::Entry,
};

/// The longest that a finished window is extended for a repeat that is already on its way.
const MAX_WINDOW_GRACE: Duration = Duration::from_secs(10);

/// A request for a key.
#[derive(Clone)]
pub(crate) struct KeyRequest {
    pub key: Key,
    pub policy: &'static ResolvedPolicy,
    pub expire: Duration,
    pub wait: Duration,
    /// Distinguishes it from a different request with the same key.
    pub fingerprint: Option<Fingerprint>,
    /// It replaces a holder with another fingerprint, instead of being refused.
    pub supersedes: bool,
    /// The key is a hash of a guessable secret, such as a password, and must not be logged.
    pub is_key_secret: bool,
    /// The keys and fingerprints that older formats gave this request, where they differ.
    pub legacy_keys: Vec<LegacyKey>,
}

impl KeyRequest {
    /// A request with no fingerprint.
    pub fn new(
        key: Key,
        policy: &'static ResolvedPolicy,
        expire: Duration,
        wait: Duration,
    ) -> Self {
        Self {
            key,
            policy,
            expire: clamp_ttl(expire),
            wait: wait.min(MAX_DURATION),
            fingerprint: None,
            supersedes: false,
            is_key_secret: false,
            legacy_keys: Vec::new(),
        }
    }

    /// The mode of its policy.
    pub fn mode(&self) -> Mode {
        self.policy.mode
    }
}

/// The minimum TTL of a window of `expire` when its handler ends. A second click may still be unread
/// on a worker that the handler has blocked.
pub(crate) fn get_min_final_window_ttl(expire: Duration) -> Duration {
    (expire / 3).min(MAX_WINDOW_GRACE)
}

/// The result of one attempt to acquire a key. `P` is the permit.
pub(crate) enum Acquisition<P> {
    Acquired(P),
    Held(Holder),
}

/// What prevents a call from acquiring its key.
#[derive(Clone)]
pub(crate) enum Holder {
    /// A claim or a record.
    Entry(Entry),
    /// An open SQL transaction. Its fingerprint is known only on its own instance.
    Transaction(Option<Fingerprint>),
}

impl<P> Acquisition<P> {
    /// Converts the permit with `convert`.
    pub fn map<Q>(self, convert: impl FnOnce(P) -> Q) -> Acquisition<Q> {
        match self {
            Self::Acquired(permit) => Acquisition::Acquired(convert(permit)),
            Self::Held(holder) => Acquisition::Held(holder),
        }
    }
}
