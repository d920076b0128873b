//! Stores the `Ok` value of a function or a step as JSON.

use bytes::Bytes;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    key::value,
    record::{self, Fingerprint, StoredResponse},
};

/// The record of `value`, for the log label `handler`. Returns `None`, and logs the cause, if the
/// JSON is longer than `max_length` or would replay as another value.
pub(crate) fn encode<T: Serialize + DeserializeOwned>(
    value: &T,
    fingerprint: Option<&Fingerprint>,
    max_length: usize,
    handler: &'static str,
) -> Option<Bytes> {
    let cause = match serde_json::to_vec(value) {
        Err(_) => "it does not serialize as JSON",
        Ok(json) if json.len() > max_length => "its JSON is longer than `max_response`",
        Ok(json) if !survives_round_trip(value, &json) => {
            "JSON would change it, as it does `Some(())` and NaN"
        }
        Ok(json) => return Some(record::encode_value(fingerprint, &json)),
    };
    tracing::warn!(target: "no_repeat", handler, cause, "a value was not stored, so a repeat gets an error");
    None
}

/// Compares canonical encodings, which distinguish every value of serde's data model.
fn survives_round_trip<T: Serialize + DeserializeOwned>(original: &T, json: &[u8]) -> bool {
    serde_json::from_slice::<T>(json)
        .is_ok_and(|decoded| value::encode(&decoded) == value::encode(original))
}

/// The value in `stored`. Returns `None`, and logs it, if that is no `T`.
pub(crate) fn decode<T: DeserializeOwned>(
    stored: &StoredResponse,
    handler: &'static str,
) -> Option<T> {
    let value = serde_json::from_slice(stored.body.as_deref().unwrap_or_default()).ok();
    if value.is_none() {
        // serde's message may quote the stored value.
        let expected = std::any::type_name::<T>();
        tracing::error!(target: "no_repeat", handler, expected, "a stored value no longer deserializes");
    }
    value
}
