//! Classifies Redis errors, and converts them to [`StoreError`].

use std::{fmt, io};

use redis::{ErrorKind, RedisError, ServerError, Value};

use crate::store::error::{StoreError, StoreErrorKind};

/// Redis appends this and the arguments to an "unknown command" error, including those of `AUTH`.
const ARGUMENTS_MARKER: &str = ", with args";

/// How Redis, its proxies and hosted services say that a command does not exist or is disabled.
const UNSUPPORTED_MESSAGES: [&str; 7] = [
    "unknown command",
    "unknown subcommand",
    "unsupported",
    "not supported",
    "not allowed",
    "disabled",
    "syntax error",
];

/// Keeps `error` as the source, unless it quotes a command's arguments.
pub(super) fn convert_error(error: RedisError) -> StoreError {
    let kind = match (error.kind(), error.code()) {
        (_, Some("OOM")) => StoreErrorKind::Overloaded,
        (_, Some("WRONGTYPE")) => StoreErrorKind::InvalidData,
        (_, Some("NOAUTH" | "NOPERM" | "WRONGPASS"))
        | (ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig, _) => {
            StoreErrorKind::Configuration
        }
        _ if error.detail().is_some_and(is_script_permission_error) => {
            StoreErrorKind::Configuration
        }
        _ if error.is_timeout() => StoreErrorKind::Timeout,
        _ => StoreErrorKind::Unavailable,
    };
    match error.to_string().split_once(ARGUMENTS_MARKER) {
        Some((redacted, _)) => StoreError::from_message(kind, redacted),
        None => StoreError::new(kind, error),
    }
}

/// An error of the kind `Configuration`.
pub(super) fn create_configuration_error(message: impl fmt::Display) -> StoreError {
    StoreError::from_message(StoreErrorKind::Configuration, message)
}

/// Wraps a failure to start the background runtime.
pub(super) fn wrap_runtime_error(error: io::Error) -> StoreError {
    StoreError::new(StoreErrorKind::Unavailable, error)
}

/// Whether the ACL denies the command, or a command in its script.
pub(super) fn is_permission_error(error: &ServerError) -> bool {
    error.code() == "NOPERM" || error.details().is_some_and(is_script_permission_error)
}

fn is_script_permission_error(details: &str) -> bool {
    details.contains("user executing the script") || details.contains("ACL failure in script")
}

/// Whether `reply` says that its command is unknown or forbidden. Any other error is transient.
pub(super) fn is_unsupported(reply: &Value) -> bool {
    let Value::ServerError(error) = reply else {
        return false;
    };
    let message = format!("{} {}", error.code(), error.details().unwrap_or_default());
    let message = message.to_ascii_lowercase();
    is_permission_error(error)
        || UNSUPPORTED_MESSAGES
            .iter()
            .any(|text| message.contains(text))
}
