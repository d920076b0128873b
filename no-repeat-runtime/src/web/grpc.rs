//! Translates between gRPC status codes and the HTTP statuses that the rules use.

use super::head::Head;
use crate::refusal::{Refusal, RefusalKind};

/// The header or trailer that holds a call's status code.
pub(super) const STATUS_HEADER: &str = "grpc-status";
/// The metadata that holds a refusal's `code`.
pub(crate) const CODE_METADATA: &str = "no-repeat-code";

/// Whether `request` is a gRPC or gRPC-Web call.
pub(crate) fn is_grpc(request: &impl Head) -> bool {
    let content_type = request.header_lines("content-type").next();
    content_type.is_some_and(is_grpc_content_type)
}

/// Whether `content_type` is that of gRPC or gRPC-Web.
pub(super) fn is_grpc_content_type(content_type: &[u8]) -> bool {
    const PREFIX: &[u8] = b"application/grpc";
    (content_type.get(..PREFIX.len())).is_some_and(|it| it.eq_ignore_ascii_case(PREFIX))
}

/// The HTTP status with the meaning of the gRPC status `code`.
pub(super) fn to_http_status(code: &[u8]) -> u16 {
    match code {
        b"0" => 200,
        // INVALID_ARGUMENT, FAILED_PRECONDITION, OUT_OF_RANGE
        b"3" | b"9" | b"11" => 400,
        // NOT_FOUND, UNIMPLEMENTED
        b"5" | b"12" => 404,
        // ALREADY_EXISTS
        b"6" => 409,
        // PERMISSION_DENIED
        b"7" => 403,
        // RESOURCE_EXHAUSTED
        b"8" => 429,
        // ABORTED and UNAVAILABLE ask for a retry.
        b"10" | b"14" => 503,
        // UNAUTHENTICATED
        b"16" => 401,
        _ => 500,
    }
}

/// The gRPC status code of `refusal`.
pub(crate) fn get_status_code(refusal: &Refusal) -> u8 {
    match (refusal.kind(), refusal.status_code()) {
        // DEADLINE_EXCEEDED
        (_, 504) => 4,
        // UNAVAILABLE, which clients retry.
        _ if refusal.allows_automatic_retry() => 14,
        // INTERNAL
        (_, 500..) => 13,
        // ALREADY_EXISTS
        (RefusalKind::Done | RefusalKind::Running, _) => 6,
        // UNAUTHENTICATED
        (_, 401) => 16,
        // INVALID_ARGUMENT
        _ => 3,
    }
}

/// The headers of the trailers-only response for `refusal`.
pub(super) fn format_refusal(refusal: &Refusal) -> [(&'static str, String); 4] {
    const ESCAPED: &percent_encoding::AsciiSet = &percent_encoding::CONTROLS.add(b'%');
    let message = percent_encoding::utf8_percent_encode(refusal.message(), ESCAPED);
    [
        ("content-type", "application/grpc".into()),
        (STATUS_HEADER, get_status_code(refusal).to_string()),
        ("grpc-message", message.to_string()),
        (CODE_METADATA, refusal.code().into()),
    ]
}
