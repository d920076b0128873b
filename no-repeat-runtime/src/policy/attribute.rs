//! The overrides and checks that only the attribute's expansion applies to a policy.

use super::{
    DEFAULT_REPEAT_STATUS,
    key_part::KeyPart,
    options::{Mode, OnFailure, OnStoreError, Policy},
};

/// The bits of [`Policy::get_extractor_flags`].
pub mod extractor_flags {
    /// The body is part of the key or of the fingerprint.
    pub const READS_BODY: u32 = 1;
    /// The key contains the `Idempotency-Key` header.
    pub const HAS_IDEMPOTENCY_KEY: u32 = 2;
    /// A request without that header is refused.
    pub const REQUIRES_IDEMPOTENCY_KEY: u32 = 4;
    /// The mode is `replay`.
    pub const IS_REPLAY: u32 = 8;
    /// The status of a refused repeat starts at this bit.
    pub const STATUS_SHIFT: u32 = 16;
}

#[doc(hidden)]
impl Policy {
    /// Overrides options without validation. A handler's signature depends on these four, and a
    /// panic there would report each mistake twice.
    pub const fn override_unchecked(
        mut self,
        mode: Option<Mode>,
        key: Option<&'static [KeyPart]>,
        compare: Option<bool>,
        status: Option<u16>,
    ) -> Self {
        if let Some(mode) = mode {
            self.mode = mode;
        }
        if key.is_some() {
            (self.key, self.is_key_optional) = (key, false);
        }
        if let Some(compare) = compare {
            self.compare = compare;
        }
        if status.is_some() {
            self.status = status;
        }
        self
    }

    /// What the extractor of a guarded handler needs to know, as a const generic argument.
    #[must_use]
    pub const fn get_extractor_flags(&self) -> u32 {
        use extractor_flags::*;
        let header = self.get_key_spec().idempotency_key;
        let status = match self.status {
            Some(status) => status,
            None => DEFAULT_REPEAT_STATUS,
        };
        ((status as u32) << STATUS_SHIFT)
            | (self.reads_body() as u32 * READS_BODY)
            | (header.is_used() as u32 * HAS_IDEMPOTENCY_KEY)
            | (header.is_required() as u32 * REQUIRES_IDEMPOTENCY_KEY)
            | (self.is_replay() as u32 * IS_REPLAY)
    }

    /// `max_body`, or zero for the guard's setting.
    #[must_use]
    pub const fn get_max_body(&self) -> usize {
        match self.max_body {
            Some(bytes) => bytes,
            None => 0,
        }
    }

    /// Validates a handler's key. A handler runs after authentication, so `caller` is not enough.
    #[track_caller]
    pub const fn check_handler_key(self) -> Self {
        assert!(
            !self.is_replay() || self.get_key_spec().has_verified_owner(),
            "`key` would let a stored response reach another caller: add `user_id` or `session`, or `shared` if the response is meant for anyone"
        );
        match self.key {
            Some(parts) => self.key(parts),
            None => self,
        }
    }

    /// Validates the `user_id` option.
    #[track_caller]
    pub const fn check_user_id(self) -> Self {
        let key = self.get_key_spec();
        assert!(
            key.user_id.is_used() || key.has_caller,
            "`user_id` is not part of this key: add `user_id` to `key`"
        );
        self
    }

    /// Validates the `transaction` option.
    #[track_caller]
    pub const fn check_transaction(self) -> Self {
        assert!(
            !matches!(self.on_failure, Some(OnFailure::Keep)),
            "`on_failure` cannot be `keep` with `transaction`, where a failure is rolled back: remove it, and call `Submission::keep()` where the work must stay"
        );
        assert!(
            !matches!(self.on_store_error, Some(OnStoreError::Allow)),
            "`on_store_error` cannot be `allow` with `transaction`, since the handler needs the same database: remove it"
        );
        self
    }

    /// Validates the `guard` option. `has_mode` says that `mode` or `policy` is given.
    #[track_caller]
    pub const fn check_function(self, has_mode: bool) -> Self {
        assert!(
            self.group.is_some(),
            "`guard` needs a `group`, so that renaming the function changes no key: add `group = \"…\"`"
        );
        assert!(
            has_mode || self.expire.is_some(),
            "`guard` needs `expire` or `mode`, since a redelivery after the default 3 s would run again: add `expire = \"7d\"` or `mode = replay`"
        );
        self
    }
}
