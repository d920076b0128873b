//! A call as an adapter passes it to the engine, with its span, log events and metrics.

use tracing::{Level, Span, field};

use super::{strategy::ConnectionRequest, submission::Submission};
use crate::{
    key_request::KeyRequest,
    policy::ResolvedPolicy,
    refusal::{Refusal, RefusalReason},
    telemetry,
};

/// The result of deriving a call's key.
pub(crate) enum KeyResolution {
    Guarded(KeyRequest),
    /// The call runs with no key.
    Unguarded,
    Refused(RefusalReason),
}

impl KeyResolution {
    /// The resolution of a call under `policy` whose key cannot be derived for `reason`.
    pub fn from_error(reason: RefusalReason, policy: &ResolvedPolicy) -> Self {
        use RefusalReason::{MissingHeader, MissingIdentity, MissingKey};
        match reason {
            MissingIdentity | MissingHeader(_) | MissingKey(_) if policy.allows_missing => {
                Self::Unguarded
            }
            reason => Self::Refused(reason),
        }
    }
}

/// One call of a guarded handler or function.
pub(crate) struct Call {
    pub policy: &'static ResolvedPolicy,
    pub resolution: KeyResolution,
    pub connection: ConnectionRequest,
    pub submission: Option<Submission>,
    pub(super) span: Span,
}

impl Call {
    /// Opens the call's span.
    pub fn new(
        policy: &'static ResolvedPolicy,
        resolution: KeyResolution,
        connection: ConnectionRequest,
        submission: Option<Submission>,
    ) -> Self {
        // With no subscriber, `tracing` would write a line to `log` for each span.
        let span = match tracing::span_enabled!(target: "no_repeat", Level::INFO) {
            true => tracing::info_span!(
                target: "no_repeat", "no_repeat",
                handler = policy.handler, mode = policy.mode.name(), outcome = field::Empty, code = field::Empty,
            ),
            false => Span::none(),
        };
        Self {
            policy,
            resolution,
            connection,
            submission,
            span,
        }
    }

    /// The request for its key, if it has one.
    pub fn key_request(&self) -> Option<&KeyRequest> {
        match &self.resolution {
            KeyResolution::Guarded(request) => Some(request),
            _ => None,
        }
    }

    /// Creates the refusal for `reason`, and logs and counts it.
    pub fn refuse(&self, reason: RefusalReason) -> Refusal {
        self.report_refusal(reason, false)
    }

    /// Like [`Self::refuse`]. With `is_report_only` the log says that the call runs anyway.
    pub(super) fn report_refusal(&self, reason: RefusalReason, is_report_only: bool) -> Refusal {
        let refusal = Refusal::new(reason, self.policy, self.key_request().map(|it| &it.key));
        let (handler, code) = (self.policy.handler, reason.code());
        let outcome = match reason {
            RefusalReason::StoreUnavailable => "store_error",
            _ if reason.is_repeat() => "duplicate",
            _ => "invalid",
        };
        self.record_outcome(outcome, code);
        let (key, _entered) = (
            refusal.key().and(self.get_loggable_key()),
            self.span.enter(),
        );
        match reason {
            // The store's client has logged the error, with a rate limit.
            RefusalReason::StoreUnavailable | RefusalReason::TransactionAborted => {}
            RefusalReason::Misconfigured(fix) => telemetry::log_misconfiguration(handler, fix),
            RefusalReason::BodyTooLarge(max_body) => tracing::warn!(
                target: "no_repeat", handler, code, max_body,
                "the body is too large to buffer: raise `max_body`, or leave `body` out of `key` \
                 (in `replay`, set `compare = false` too)"
            ),
            RefusalReason::MaxHoldExceeded => {
                tracing::warn!(target: "no_repeat", handler, code, "the call was cancelled at max_hold")
            }
            _ if is_report_only => {
                tracing::info!(target: "no_repeat", handler, code, key, "would refuse")
            }
            _ => tracing::info!(target: "no_repeat", handler, code, key, "refused"),
        }
        refusal
    }

    /// Logs and counts a replay.
    pub fn report_replay(&self) {
        self.record_outcome("replayed", "");
        let (handler, key) = (self.policy.handler, self.get_loggable_key());
        tracing::info!(target: "no_repeat", parent: &self.span, handler, key, "replayed");
    }

    /// Counts `outcome`, and records it in the span. `code` is the refusal's, or empty.
    pub(super) fn record_outcome(&self, outcome: &'static str, code: &'static str) {
        telemetry::count_outcome(self.policy.handler, outcome, code);
        if !self.span.is_none() {
            self.span.record("outcome", outcome);
            self.span
                .record("code", Some(code).filter(|code| !code.is_empty()));
        }
    }

    fn get_loggable_key(&self) -> Option<field::DisplayValue<&str>> {
        let request = self
            .key_request()
            .filter(|request| !request.is_key_secret)?;
        Some(field::display(&*request.key))
    }
}
