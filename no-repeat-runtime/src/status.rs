//! The HTTP status of each refusal.

use crate::{
    policy::DEFAULT_REPEAT_STATUS,
    refusal::{Refusal, RefusalKind, RefusalReason},
};

impl Refusal {
    /// The HTTP status of the default response, as a number.
    #[must_use]
    pub fn status_code(&self) -> u16 {
        use RefusalReason::*;
        // A 409 would tell the client that its own request is a repeat.
        if self.is_inner_repeat() {
            return if self.reason.kind() == RefusalKind::Running {
                503
            } else {
                500
            };
        }
        match self.reason {
            Duplicate { .. } | InProgress => self.policy.status.unwrap_or(DEFAULT_REPEAT_STATUS),
            MissingHeader(_) | MissingKey(_) | InvalidKey(_) => 400,
            MissingIdentity => 401,
            BodyTimeout => 408,
            ResponseUnavailable => 409,
            BodyTooLarge(_) => 413,
            KeyReused => 422,
            StoredValueUnreadable | TransactionAborted | Misconfigured(_) => 500,
            Overloaded | ShuttingDown | StoreUnavailable | LeaseLost => 503,
            MaxHoldExceeded => 504,
        }
    }
}
