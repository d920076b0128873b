//! Describes the `Idempotency-Key` header and the refusals, as OpenAPI objects in JSON.

#[cfg(feature = "aide")]
mod aide;
#[cfg(feature = "utoipa")]
mod utoipa;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::json;

#[cfg(feature = "utoipa")]
pub use self::utoipa::IdempotencyKeyHeader;
use crate::policy::extractor_flags::{
    HAS_IDEMPOTENCY_KEY, IS_REPLAY, READS_BODY, REQUIRES_IDEMPOTENCY_KEY, STATUS_SHIFT,
};

const HEADER_NAME: &str = "Idempotency-Key";

/// The Parameter Object of the header, if a policy with these extractor `flags` reads it.
///
/// It has no example, because Postman would send that value for every user.
fn describe_header<T: DeserializeOwned>(flags: u32) -> Option<T> {
    let parameter = json!({
        "name": HEADER_NAME,
        "in": "header",
        "required": flags & REQUIRES_IDEMPOTENCY_KEY != 0,
        "description": "A unique value for each operation, such as a UUID. Send the same value with every retry.",
        "schema": { "type": "string", "minLength": 1, "maxLength": 255 },
    });
    serde_json::from_value(parameter)
        .ok()
        .filter(|_| flags & HAS_IDEMPOTENCY_KEY != 0)
}

/// The Response Object of each status with which a policy with these extractor `flags` refuses.
fn describe_refusals<T: DeserializeOwned>(flags: u32) -> Vec<(u16, T)> {
    let (is_replay, repeat_status) = (flags & IS_REPLAY != 0, (flags >> STATUS_SHIFT) as u16);
    let refusals = [
        (
            flags & HAS_IDEMPOTENCY_KEY != 0,
            400,
            "`missing_key` or `invalid_key`: the Idempotency-Key header is missing or malformed.",
        ),
        (
            true,
            repeat_status,
            "`duplicate_request` or `request_in_progress`: the same request was received before.",
        ),
        (
            is_replay,
            409,
            "`response_unavailable`: the request was handled, and its response was not stored.",
        ),
        (
            is_replay && flags & READS_BODY != 0,
            422,
            "`key_reused`: the key was used for a different request.",
        ),
        (
            true,
            503,
            "`store_unavailable`, `overloaded` or `shutting_down`: send the request again after Retry-After.",
        ),
    ];
    let mut descriptions = BTreeMap::<u16, Vec<&str>>::new();
    for (_, status, description) in refusals.into_iter().filter(|it| it.0) {
        descriptions.entry(status).or_default().push(description);
    }
    let (string, integer) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let schema = json!({
        "type": "object",
        "required": ["type", "title", "status", "detail", "code"],
        "properties": {
            "type": string, "title": string, "status": integer, "detail": string,
            "code": string, "key": string, "remaining_ms": integer,
        },
    });
    let responses = descriptions.into_iter().filter_map(|(status, lines)| {
        let content = json!({ "application/problem+json": { "schema": schema } });
        let response = json!({ "description": lines.join(" "), "content": content });
        Some((status, serde_json::from_value(response).ok()?))
    });
    responses.collect()
}
