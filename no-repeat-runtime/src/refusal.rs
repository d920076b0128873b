//! The reasons for which the guard does not run a call.

use std::{
    borrow::Cow,
    error::Error,
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use crate::{
    call_scope::CallScope,
    key::Key,
    policy::{Mode, ResolvedPolicy},
};

/// The delay that a refusal suggests where it knows no better one.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);

/// The cause of a refusal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RefusalReason {
    Duplicate {
        remaining: Option<Duration>,
        is_done: bool,
    },
    InProgress,
    KeyReused,
    ResponseUnavailable,
    StoredValueUnreadable,
    MissingIdentity,
    MissingHeader(&'static str),
    /// Names the part that is missing.
    MissingKey(&'static str),
    /// Holds the message for the client.
    InvalidKey(&'static str),
    BodyTooLarge(usize),
    BodyTimeout,
    Overloaded,
    ShuttingDown,
    StoreUnavailable,
    LeaseLost,
    MaxHoldExceeded,
    TransactionAborted,
    /// Holds the fix, which is only logged.
    Misconfigured(&'static str),
}

impl RefusalReason {
    /// The stable name of the reason.
    pub fn code(self) -> &'static str {
        match self {
            Self::Duplicate { .. } => "duplicate_request",
            Self::InProgress => "request_in_progress",
            Self::KeyReused => "key_reused",
            Self::ResponseUnavailable => "response_unavailable",
            Self::StoredValueUnreadable => "stored_value_unreadable",
            Self::MissingIdentity => "missing_identity",
            Self::MissingHeader(_) | Self::MissingKey(_) => "missing_key",
            Self::InvalidKey(_) => "invalid_key",
            Self::BodyTooLarge(_) => "body_too_large",
            Self::BodyTimeout => "body_timeout",
            Self::Overloaded => "overloaded",
            Self::ShuttingDown => "shutting_down",
            Self::StoreUnavailable => "store_unavailable",
            Self::LeaseLost => "lease_lost",
            Self::MaxHoldExceeded => "max_hold_exceeded",
            Self::TransactionAborted => "transaction_aborted",
            Self::Misconfigured(_) => "misconfigured",
        }
    }

    /// Whether the same call has been accepted before.
    pub fn is_repeat(self) -> bool {
        matches!(
            self,
            Self::Duplicate { .. } | Self::InProgress | Self::ResponseUnavailable
        )
    }

    /// The kind for the direct caller of the refused call.
    pub fn kind(self) -> RefusalKind {
        match self {
            Self::Duplicate { is_done: true, .. } | Self::ResponseUnavailable => RefusalKind::Done,
            Self::Duplicate { .. } | Self::InProgress => RefusalKind::Running,
            Self::StoreUnavailable
            | Self::Overloaded
            | Self::ShuttingDown
            | Self::BodyTimeout
            | Self::LeaseLost
            | Self::MaxHoldExceeded => RefusalKind::Unavailable,
            _ => RefusalKind::Invalid,
        }
    }

    fn get_message(self, policy: &ResolvedPolicy) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::Duplicate { .. } => policy
                .message
                .unwrap_or("This request was already received."),
            Self::InProgress => policy
                .message
                .unwrap_or("This request is still being handled."),
            Self::KeyReused => "This key was already used for a different request.",
            Self::ResponseUnavailable => {
                "This request was already handled, and its response was not kept."
            }
            Self::StoredValueUnreadable => "The stored result of this request cannot be read.",
            Self::MissingIdentity => "Sign in first.",
            Self::MissingHeader(name) => {
                return format!("The request has no {name} header.").into();
            }
            Self::MissingKey(part) => return format!("The request has no {part}.").into(),
            Self::InvalidKey(message) => message,
            Self::BodyTooLarge(limit) => {
                return format!("The request's body is larger than {limit} bytes.").into();
            }
            Self::BodyTimeout => "The request's body did not arrive in time.",
            Self::Overloaded => "Too many large requests are under way. Send it again in a moment.",
            Self::ShuttingDown | Self::StoreUnavailable | Self::LeaseLost => {
                "The request cannot be handled now. Send it again in a moment."
            }
            Self::MaxHoldExceeded => "The request took too long, and was cancelled.",
            Self::TransactionAborted => "The request's transaction was rolled back.",
            Self::Misconfigured(_) => "The server is not set up for this request.",
        })
    }
}

/// What a [`Refusal`] means for the sender of the request or message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalKind {
    /// The work was done before. A queue's consumer acknowledges the message.
    Done,
    /// The first call may still be running, and may yet fail. Retry later.
    Running,
    /// The store is down, or the process is overloaded or stopping. Retry later.
    Unavailable,
    /// The request or the application's set-up is wrong, so a retry would be refused too.
    Invalid,
}

/// Why the guard did not run a handler, a function or a step.
///
/// It converts to the error response of actix-web, axum and tonic.
///
/// ```
/// use no_repeat_runtime::{Refusal, RefusalKind};
///
/// fn should_acknowledge(result: &Result<(), Refusal>) -> bool {
///     result.as_ref().err().is_none_or(|refusal| refusal.kind() == RefusalKind::Done)
/// }
/// ```
#[derive(Clone)]
pub struct Refusal {
    pub(crate) reason: RefusalReason,
    pub(crate) policy: &'static ResolvedPolicy,
    message: Cow<'static, str>,
    key: Option<Key>,
    /// The guarded call inside which the refused call was made.
    enclosing_scope: Option<Arc<CallScope>>,
}

impl Refusal {
    /// The stable name of the cause, such as `duplicate_request`.
    #[must_use]
    pub fn code(&self) -> &'static str {
        self.reason.code()
    }

    /// Whether the work is done, is still running, or could not be started.
    ///
    /// For a call inside another guarded call, `Done` holds only inside that outer call's body.
    /// Once the refusal has left it, the outer work is not done, and the kind is `Invalid`.
    #[must_use]
    pub fn kind(&self) -> RefusalKind {
        let is_current = |scope| CallScope::get_current().is_some_and(|it| Arc::ptr_eq(&it, scope));
        match self.reason.kind() {
            RefusalKind::Done if !self.enclosing_scope.as_ref().is_none_or(is_current) => {
                RefusalKind::Invalid
            }
            kind => kind,
        }
    }

    /// Text for the client. It contains nothing internal, and nothing from the request.
    #[must_use]
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The remaining time of the window, for `duplicate_request`.
    #[must_use]
    pub fn remaining(&self) -> Option<Duration> {
        match self.reason {
            RefusalReason::Duplicate { remaining, .. } => remaining,
            _ => None,
        }
    }

    /// The delay after which a redelivery could succeed. `None` if the kind is `Done` or `Invalid`.
    #[must_use]
    pub fn retry_after(&self) -> Option<Duration> {
        matches!(self.kind(), RefusalKind::Running | RefusalKind::Unavailable)
            .then_some(DEFAULT_RETRY_AFTER)
    }

    /// The store's key of a refused repeat, for [`NoRepeat::inspect`](crate::NoRepeat::inspect). It
    /// is a hash, and contains no text from the request.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// A refusal of the call that has `policy` and `key`.
    pub(crate) fn new(
        reason: RefusalReason,
        policy: &'static ResolvedPolicy,
        key: Option<&Key>,
    ) -> Self {
        let concerns_key = reason.is_repeat()
            || matches!(
                reason,
                RefusalReason::KeyReused | RefusalReason::StoredValueUnreadable
            );
        let enclosing_scope = CallScope::get_current();
        if let (Some(scope), RefusalKind::Done) = (&enclosing_scope, reason.kind()) {
            scope.has_inner_done.store(true, Relaxed);
        }
        Self {
            reason,
            policy,
            message: reason.get_message(policy),
            key: key.filter(|_| concerns_key).cloned(),
            enclosing_scope,
        }
    }

    /// Marks it as the response to the HTTP request itself, even below a middleware.
    pub(crate) fn into_top_level(mut self) -> Self {
        self.enclosing_scope = None;
        self
    }

    /// Whether it refuses a repeat of a call that was made inside another guarded call.
    pub(crate) fn is_inner_repeat(&self) -> bool {
        self.enclosing_scope.is_some() && self.reason.is_repeat()
    }

    /// Whether an HTTP client may send the same request again automatically. Outside `replay`, a
    /// retry after the first request has ended would run the handler a second time.
    pub(crate) fn allows_automatic_retry(&self) -> bool {
        let is_replay = self.policy.mode == Mode::Replay;
        match (self.reason, self.reason.kind()) {
            (RefusalReason::MaxHoldExceeded, _) => is_replay,
            (_, RefusalKind::Running) => is_replay || self.is_inner_repeat(),
            (_, kind) => kind == RefusalKind::Unavailable,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.message)
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Refusal")
            .field("code", &self.code())
            .field("message", &self.message)
            .finish_non_exhaustive()
    }
}

impl Error for Refusal {}
