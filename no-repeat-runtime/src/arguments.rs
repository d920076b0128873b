//! Passes the values of the attribute's expressions from the guarded function to the guard.
//!
//! The expansion is one future. It binds the arguments as the function would, evaluates the
//! expressions, sends their values, and suspends. The guard then resumes it or drops it.

use std::{future::poll_fn, pin::Pin, task::Poll, time::Duration};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::{
    engine::KeyResolution,
    key::{FieldTag, HashInput, probe::Reading, value},
    policy::ResolvedPolicy,
    refusal::RefusalReason,
};

const UNSERIALIZABLE: &str = "the `Serialize` of an expression in the key failed: use another";
const ZERO_EXPIRE: &str = "the `expire` expression is zero: use `when` to run unguarded";
const NO_VALUE: RefusalReason = RefusalReason::MissingKey("value that identifies it");

/// The type of an `expire` or `wait` expression.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a length of time",
    label = "write `Duration::from_secs(…)`; only a literal counts as seconds"
)]
pub trait IntoDuration {
    /// The duration.
    fn into_duration(self) -> Duration;
}

#[diagnostic::do_not_recommend]
impl IntoDuration for Duration {
    fn into_duration(self) -> Duration {
        self
    }
}

#[diagnostic::do_not_recommend]
impl IntoDuration for &Duration {
    fn into_duration(self) -> Duration {
        *self
    }
}

/// The options of one call that are computed at run time. A middleware has only the defaults.
pub struct CallArguments {
    pub(crate) policy: &'static ResolvedPolicy,
    is_guarded: bool,
    pub(crate) expire: Duration,
    pub(crate) wait: Duration,
    pub(crate) user_id: Option<Reading>,
    pub(crate) user_id_argument: Option<Reading>,
    /// The expressions of `key`, each with whether it is optional.
    key_parts: Vec<(Reading, bool)>,
    /// The `compare` expression of a function.
    pub(crate) compared: Option<Reading>,
}

impl CallArguments {
    /// The arguments of a call under `policy` that has no expressions.
    pub(crate) fn new(policy: &'static ResolvedPolicy) -> Self {
        Self {
            policy,
            is_guarded: true,
            expire: policy.expire,
            wait: policy.wait,
            user_id: None,
            user_id_argument: None,
            key_parts: Vec::new(),
            compared: None,
        }
    }

    /// Sets the `when` option, and returns it.
    pub fn set_when(&mut self, is_guarded: bool) -> bool {
        self.is_guarded = is_guarded;
        is_guarded
    }

    /// Sets a computed `expire`.
    pub fn set_expire(&mut self, expire: impl IntoDuration) {
        self.expire = expire.into_duration();
    }

    /// Sets a computed `wait`.
    pub fn set_wait(&mut self, wait: impl IntoDuration) {
        self.wait = wait.into_duration();
    }

    /// Sets the `user_id` option.
    pub fn set_user_id(&mut self, reading: Reading) {
        self.user_id = Some(reading);
    }

    /// Sets the handler's argument named `user_id`. In `replay` it is ignored, because it may name
    /// the target of the request instead of its sender.
    pub fn set_user_id_argument(&mut self, reading: Reading) {
        if self.policy.mode != crate::policy::Mode::Replay {
            self.user_id_argument = Some(reading);
        }
    }

    /// Adds one expression of `key`.
    pub fn add_key_part(&mut self, reading: Reading, is_optional: bool) {
        self.key_parts.push((reading, is_optional));
    }

    /// Sets the `compare` expression.
    pub fn set_compared(&mut self, reading: Reading) {
        self.compared = Some(reading);
    }

    /// The resolution of a call that needs no key, or cannot have one.
    pub(crate) fn resolve_early(&self) -> Option<KeyResolution> {
        if !self.is_guarded {
            return Some(KeyResolution::Unguarded);
        }
        self.expire
            .is_zero()
            .then_some(KeyResolution::Refused(RefusalReason::Misconfigured(
                ZERO_EXPIRE,
            )))
    }

    /// Adds the expressions of `key` to `input`. `has_request_parts` says that the key has others.
    ///
    /// `is_shared` says that all callers share the key, as on a plain function. An empty id would
    /// then merge different messages, so an empty container is missing even beside other parts.
    pub(crate) fn push_key_parts(
        &self,
        input: &mut HashInput,
        has_request_parts: bool,
        is_shared: bool,
    ) -> Result<(), RefusalReason> {
        let mut is_blank = !has_request_parts && !self.key_parts.is_empty();
        for (reading, is_optional) in &self.key_parts {
            let bytes = get_bytes(reading)?;
            is_blank &= !is_optional && bytes.is_some_and(value::is_blank);
            match bytes {
                Some(bytes) if is_shared && !is_optional && value::is_empty_container(bytes) => {
                    return Err(NO_VALUE);
                }
                Some(bytes) => input.push(FieldTag::Value, bytes),
                None if *is_optional => input.push(FieldTag::Absent, []),
                None => return Err(NO_VALUE),
            }
        }
        // All calls with a blank id would otherwise share one key.
        (!is_blank).ok_or(NO_VALUE)
    }
}

/// An expression's canonical encoding, or `None` if it is missing.
pub(crate) fn get_bytes(Reading(reading): &Reading) -> Result<Option<&[u8]>, RefusalReason> {
    let bytes = reading.as_ref().map(Option::as_deref);
    bytes.map_err(|_| RefusalReason::Misconfigured(UNSERIALIZABLE))
}

/// The guarded function's end of the channel. `G` is the `guard` expression's value, if it has one.
pub struct ArgumentSender<G>(oneshot::Sender<(CallArguments, G)>, &'static ResolvedPolicy);

/// The guard's end of the channel.
pub struct ArgumentReceiver<G>(oneshot::Receiver<(CallArguments, G)>);

/// Creates the channel of one call under `policy`.
pub fn open_argument_channel<G>(
    policy: &'static ResolvedPolicy,
) -> (ArgumentSender<G>, ArgumentReceiver<G>) {
    let (sender, receiver) = oneshot::channel();
    (ArgumentSender(sender, policy), ArgumentReceiver(receiver))
}

impl<G> ArgumentSender<G> {
    /// The arguments before any expression is evaluated.
    #[must_use]
    pub fn create_arguments(&self) -> CallArguments {
        CallArguments::new(self.1)
    }

    /// Sends the values. The future is polled a second time only if the guard lets the body run.
    pub fn send(self, arguments: CallArguments, guard: G) -> impl Future<Output = ()> + use<G> {
        let _ = self.0.send((arguments, guard));
        let mut was_polled = false;
        poll_fn(move |_| match std::mem::replace(&mut was_polled, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
    }
}

impl<G> ArgumentReceiver<G> {
    /// Polls `function` until it has sent its arguments. `Err` is its result, if an expression has
    /// returned from it.
    pub(crate) async fn receive<F: Future + ?Sized>(
        mut self,
        mut function: Pin<&mut F>,
    ) -> Result<(CallArguments, G), F::Output> {
        poll_fn(|context| match function.poll_unpin(context) {
            Poll::Ready(result) => Poll::Ready(Err(result)),
            Poll::Pending => self
                .0
                .try_recv()
                .map_or(Poll::Pending, |it| Poll::Ready(Ok(it))),
        })
        .await
    }
}
