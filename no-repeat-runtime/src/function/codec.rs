//! Classifies, stores and recreates the result of a guarded function.

use std::marker::PhantomData;

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{key_request::KeyRequest, record::StoredResponse, refusal::Refusal, stored_value};

/// What a guarded function returns.
#[diagnostic::on_unimplemented(
    message = "a guarded function returns a `Result` whose error can be a refusal, not `{Self}`",
    label = "write `Result<T, E>`, where `E: From<no_repeat_runtime::Refusal>`"
)]
pub trait Fallible: Sized {
    /// The `Ok` type.
    type Value;

    /// The `Ok` value, if it is one.
    fn get_value(&self) -> Option<&Self::Value>;

    /// The result for a replay or a refusal.
    fn from_guard(result: Result<Self::Value, Refusal>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<Refusal>> Fallible for Result<T, E> {
    type Value = T;

    fn get_value(&self) -> Option<&T> {
        self.as_ref().ok()
    }

    fn from_guard(result: Result<T, Refusal>) -> Self {
        result.map_err(E::from)
    }
}

/// A value that `replay` can store.
#[diagnostic::on_unimplemented(
    message = "`replay` cannot keep a `{Self}`",
    label = "derive `serde::Serialize` and `serde::Deserialize` for the `Ok` value"
)]
pub trait Storable: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Storable for T {}

/// The operations on a result of type `R`. The bounds are on the constructors and not on
/// `run_function`, whose future would report each mistake twice.
pub struct Codec<R> {
    pub(super) is_err: fn(&R) -> bool,
    pub(super) from_refusal: fn(Refusal) -> R,
    /// Takes the result, its request and the maximum length.
    pub(super) encode: fn(&R, &KeyRequest, usize) -> Option<Bytes>,
    /// Takes the record and the function's name.
    pub(super) decode: fn(&StoredResponse, &'static str) -> Option<R>,
}

/// Selects a `Codec` by whether the mode is `replay`.
pub struct CodecFor<const IS_REPLAY: bool>(PhantomData<()>);

impl CodecFor<false> {
    /// A codec that stores no value.
    #[must_use]
    pub fn create<R: Fallible>() -> Codec<R> {
        Codec {
            is_err: |result| result.get_value().is_none(),
            from_refusal: |refusal| R::from_guard(Err(refusal)),
            encode: |_, _, _| None,
            decode: |_, _| None,
        }
    }
}

impl CodecFor<true> {
    /// A codec that stores the `Ok` value as JSON.
    #[must_use]
    pub fn create<R: Fallible<Value: Storable>>() -> Codec<R> {
        Codec {
            encode: |result, request, max_length| {
                stored_value::encode(
                    result.get_value()?,
                    request.fingerprint.as_ref(),
                    max_length,
                    request.policy.handler,
                )
            },
            decode: |stored, handler| {
                Some(R::from_guard(Ok(stored_value::decode(stored, handler)?)))
            },
            ..CodecFor::<false>::create()
        }
    }
}
