//! A policy with every default applied.

use std::time::Duration;

use parking_lot::Mutex;

use super::{
    key_part::{KeyPart, KeySpec, Presence},
    options::{Mode, OnFailure, OnMissing, OnStoreError, Policy},
};

const DEFAULT_EXPIRE: Duration = Duration::from_secs(3);
const DEFAULT_REPLAY_EXPIRE: Duration = Duration::from_hours(24);
/// Forms and webhooks have no `Idempotency-Key`, and their senders do not retry a 409 soon.
const DEFAULT_REPLAY_WAIT: Duration = Duration::from_secs(5);

/// What a policy is applied to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// An HTTP handler with the attribute.
    Handler,
    /// A plain function with the attribute, or a lock.
    Function,
    /// Every route below a middleware.
    Middleware,
}

/// The options of one handler, function or middleware. `None` selects the guard's setting.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResolvedPolicy {
    /// The `handler` label of logs and metrics.
    pub(crate) handler: &'static str,
    pub(crate) target: Target,
    pub(crate) mode: Mode,
    pub(crate) key: KeySpec,
    pub(crate) has_default_key: bool,
    /// A `PUT`, `PATCH` or `DELETE` replaces a different earlier request on its path.
    pub(crate) may_supersede: bool,
    pub(crate) expire: Duration,
    pub(crate) has_explicit_expire: bool,
    pub(crate) wait: Duration,
    pub(crate) keeps_on_failure: bool,
    pub(crate) compares: bool,
    pub(crate) reads_body: bool,
    pub(crate) allows_missing: bool,
    pub(crate) on_store_error: Option<OnStoreError>,
    pub(crate) group: Option<&'static str>,
    pub(crate) prefix: Option<&'static str>,
    pub(crate) max_body: Option<usize>,
    pub(crate) message: Option<&'static str>,
    pub(crate) status: Option<u16>,
}

impl Policy {
    /// Applies the defaults for `target`, whose name in logs is `handler`.
    #[doc(hidden)]
    #[must_use]
    pub const fn resolve(
        self,
        handler: &'static str,
        target: Target,
        has_transaction: bool,
    ) -> ResolvedPolicy {
        let (is_replay, mut key) = (self.is_replay(), self.get_key_spec());
        if self.key.is_none() && is_replay && matches!(target, Target::Middleware) {
            // The middleware runs before the extractors that authenticate, and needs no set-up.
            (key.user_id, key.has_caller) = (Presence::Unused, true);
        }
        // A client that sends an `Idempotency-Key` can choose a new one after a failure.
        let client_chooses_key = is_replay && key.idempotency_key.is_used();
        // An open transaction's fingerprint is not visible, and `in_flight` commits none.
        let hides_fingerprint = has_transaction && matches!(self.mode, Mode::InFlight);
        ResolvedPolicy {
            handler,
            target,
            mode: self.mode,
            key,
            has_default_key: self.key.is_none(),
            may_supersede: self.key.is_none() && !is_replay && !hides_fingerprint,
            expire: match self.expire {
                Some(expire) => expire,
                None if is_replay => DEFAULT_REPLAY_EXPIRE,
                None => DEFAULT_EXPIRE,
            },
            has_explicit_expire: self.expire.is_some(),
            wait: match (self.mode, self.wait) {
                (Mode::Window, _) => Duration::ZERO,
                (_, Some(wait)) => wait,
                (Mode::Replay, None) if !client_chooses_key => DEFAULT_REPLAY_WAIT,
                _ => Duration::ZERO,
            },
            keeps_on_failure: match self.on_failure {
                Some(choice) => matches!(choice, OnFailure::Keep),
                None => client_chooses_key && !has_transaction,
            },
            compares: is_replay && self.compare,
            reads_body: self.reads_body(),
            allows_missing: matches!(self.on_missing, OnMissing::Allow),
            // A transaction cannot run without its database, whatever the guard's setting is.
            on_store_error: match has_transaction {
                true => Some(OnStoreError::Reject),
                false => self.on_store_error,
            },
            group: self.group,
            prefix: self.prefix,
            max_body: self.max_body,
            message: self.message,
            status: self.status,
        }
    }

    /// Applies the defaults for `target`. Each distinct result is allocated once, and never freed.
    pub(crate) fn resolve_at_run_time(self, target: Target) -> &'static ResolvedPolicy {
        static INTERNED: Mutex<Vec<&ResolvedPolicy>> = Mutex::new(Vec::new());
        let handler = self.group.unwrap_or("middleware");
        let resolved = self.resolve(handler, target, false);
        let mut interned = INTERNED.lock();
        match interned.iter().find(|it| ***it == resolved) {
            Some(existing) => existing,
            None => interned.push_mut(Box::leak(Box::new(resolved))),
        }
    }

    /// Whether the mode is `replay`.
    #[doc(hidden)]
    #[must_use]
    pub const fn is_replay(&self) -> bool {
        matches!(self.mode, Mode::Replay)
    }

    /// The parts of `key`, or of the mode's default key.
    pub(super) const fn get_key_spec(&self) -> KeySpec {
        let mut spec = KeySpec::new(match self.key {
            Some(parts) => parts,
            None if self.is_replay() => &[KeyPart::UserId, KeyPart::IdempotencyKey],
            None => &[KeyPart::Caller, KeyPart::Query, KeyPart::Body],
        });
        if self.is_key_optional && spec.idempotency_key.is_used() {
            spec.idempotency_key = Presence::Optional;
        }
        spec
    }

    /// Whether the body is part of the key or of the fingerprint.
    pub(super) const fn reads_body(&self) -> bool {
        self.get_key_spec().has_body || (self.is_replay() && self.compare)
    }
}

impl ResolvedPolicy {
    /// The policy of a lock.
    pub(crate) const LOCK: Self =
        (Policy::in_flight().expire(DEFAULT_EXPIRE)).resolve("try_lock", Target::Function, false);
}

impl Mode {
    /// The name of the mode in the attribute and in spans.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Window => "window",
            Self::InFlight => "in_flight",
            Self::Replay => "replay",
        }
    }
}
