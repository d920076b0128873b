//! The public `Policy`, whose setters validate each option.

use std::time::Duration;

use super::key_part::{KeyPart, KeySpec, validate_parts};

/// What a repeat gets. The discriminants are part of every key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is refused for `expire`.
    Window = 1,
    /// It is refused while the first call runs.
    InFlight = 2,
    /// It gets the first call's result.
    Replay = 3,
}

/// What happens to the key of a call that fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// The key is released, so a retry runs.
    Release,
    /// The key is kept, as after a success.
    Keep,
}

/// What a request gets when a part of its key is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnMissing {
    /// 400 or 401, and the handler does not run.
    Reject,
    /// The handler runs unguarded. An anonymous request with an `Idempotency-Key` is still guarded.
    Allow,
}

/// What a request gets when the store fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnStoreError {
    /// 503, and the handler does not run.
    Reject,
    /// The handler runs unguarded, so a repeat may run too.
    Allow,
}

/// The options of a guarded call, for the middleware and for the attribute's `policy` option.
///
/// Each setter has the name, the meaning and the default of the
/// [attribute's option](crate::no_repeat_commit#options).
///
/// ```
/// use std::time::Duration;
///
/// use no_repeat_runtime::Policy;
///
/// const API: Policy = Policy::replay().optional_key().wait(Duration::from_secs(30));
/// ```
///
/// # Panics
///
/// A setter panics on an option that is unsafe, or has no effect with the options set before it. In
/// a `const` that is a compile error:
///
/// ```compile_fail,E0080
/// # use no_repeat_runtime::Policy;
/// const INVALID: Policy = Policy::window().wait(std::time::Duration::from_secs(30));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Policy {
    pub(super) mode: Mode,
    pub(super) key: Option<&'static [KeyPart]>,
    pub(super) is_key_optional: bool,
    pub(super) expire: Option<Duration>,
    pub(super) wait: Option<Duration>,
    pub(super) on_failure: Option<OnFailure>,
    pub(super) compare: bool,
    pub(super) on_missing: OnMissing,
    pub(super) on_store_error: Option<OnStoreError>,
    pub(super) group: Option<&'static str>,
    pub(super) prefix: Option<&'static str>,
    pub(super) max_body: Option<usize>,
    pub(super) message: Option<&'static str>,
    pub(super) status: Option<u16>,
}

impl Policy {
    /// Refuses a repeat for `expire`, which is 3 s by default.
    pub const fn window() -> Self {
        Self {
            mode: Mode::Window,
            key: None,
            is_key_optional: false,
            expire: None,
            wait: None,
            on_failure: None,
            compare: true,
            on_missing: OnMissing::Reject,
            on_store_error: None,
            group: None,
            prefix: None,
            max_body: None,
            message: None,
            status: None,
        }
    }

    /// Refuses a repeat while the first request runs.
    pub const fn in_flight() -> Self {
        Self {
            mode: Mode::InFlight,
            ..Self::window()
        }
    }

    /// Gives a repeat the first response for `expire`, which is 24 h by default.
    pub const fn replay() -> Self {
        Self {
            mode: Mode::Replay,
            ..Self::window()
        }
    }

    /// Sets the window, the lifetime of a stored response, or in `in_flight` how long the key
    /// outlives a crash.
    #[track_caller]
    pub const fn expire(mut self, expire: Duration) -> Self {
        assert!(
            !expire.is_zero(),
            "`expire` must be above zero: write `expire = 1`, or `mode = in_flight` to refuse repeats only while the handler runs"
        );
        self.expire = Some(expire);
        self
    }

    /// Replaces the parts that make two requests the same.
    #[track_caller]
    pub const fn key(mut self, parts: &'static [KeyPart]) -> Self {
        validate_parts(parts);
        let spec = KeySpec::new(parts);
        assert!(
            !self.is_replay() || spec.has_verified_owner() || spec.has_caller,
            "`key` would let a stored response reach another caller: add `user_id` or `session`, or `shared` if the response is meant for anyone"
        );
        self.key = Some(parts);
        self
    }

    /// Lets a request without an `Idempotency-Key` header run unguarded.
    #[track_caller]
    pub const fn optional_key(mut self) -> Self {
        assert!(
            self.get_key_spec().idempotency_key.is_used(),
            "`optional_key` has no effect, since the key has no `IdempotencyKey`: remove it, or set `key` first"
        );
        self.is_key_optional = true;
        self
    }

    /// Sets how long a repeat waits for the running request.
    #[track_caller]
    pub const fn wait(mut self, wait: Duration) -> Self {
        assert!(
            !matches!(self.mode, Mode::Window),
            "`wait` has no effect in `window`: remove it, or add `mode = replay` or `mode = in_flight`"
        );
        self.wait = Some(wait);
        self
    }

    /// Sets whether a failed request keeps its key.
    #[track_caller]
    pub const fn on_failure(mut self, choice: OnFailure) -> Self {
        assert!(
            !matches!(self.mode, Mode::InFlight),
            "`on_failure` has no effect in `in_flight`, which always releases the key: remove it"
        );
        self.on_failure = Some(choice);
        self
    }

    /// With `false`, the key alone decides: method, path, query and body are not compared.
    #[track_caller]
    pub const fn compare(mut self, compare: bool) -> Self {
        assert!(
            self.is_replay(),
            "`compare` has no effect outside `replay`: remove it, or add `mode = replay`"
        );
        self.compare = compare;
        self
    }

    /// Sets what a request gets when a part of its key is missing.
    pub const fn on_missing(mut self, choice: OnMissing) -> Self {
        self.on_missing = choice;
        self
    }

    /// Sets what a request gets when the store fails. The default is the guard's setting.
    pub const fn on_store_error(mut self, choice: OnStoreError) -> Self {
        self.on_store_error = Some(choice);
        self
    }

    /// Replaces the method and the path in the key, so that several routes share their keys.
    pub const fn group(mut self, group: &'static str) -> Self {
        self.group = Some(group);
        self
    }

    /// Sets the start of each key. The default is the guard's setting.
    pub const fn prefix(mut self, prefix: &'static str) -> Self {
        self.prefix = Some(prefix);
        self
    }

    /// Sets how many bytes of a request's body are buffered. The default is the guard's setting.
    #[track_caller]
    pub const fn max_body(mut self, bytes: usize) -> Self {
        assert!(bytes > 0, "`max_body` must be above zero");
        assert!(
            self.reads_body(),
            "`max_body` has no effect, since the guard does not read this body: remove it, or add `body` to `key`"
        );
        self.max_body = Some(bytes);
        self
    }

    /// Sets the text of `duplicate_request` and `request_in_progress`.
    pub const fn message(mut self, message: &'static str) -> Self {
        self.message = Some(message);
        self
    }

    /// Sets the status of `duplicate_request` and `request_in_progress`. The default is 409.
    #[track_caller]
    pub const fn status(mut self, status: u16) -> Self {
        assert!(
            matches!(status, 400..=499),
            "`status` must be from 400 to 499, such as `429`: for any other response set `on_reject` on the guard"
        );
        self.status = Some(status);
        self
    }
}
