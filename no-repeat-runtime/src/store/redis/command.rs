//! Encodes each operation as a Redis command, and decodes the reply.
//!
//! Every command names exactly one key, so it works on a Cluster and behind a sharding proxy.

use std::{sync::LazyLock, time::Duration};

use redis::{Cmd, Script, ServerError, Value};

use super::{conditional::ConditionalDialect, error};
use crate::store::{
    backend::{Action, Entry, MAX_SMALL_VALUE, Operation, Reply, to_milliseconds},
    error::{StoreError, StoreErrorKind},
};

/// A script's source and its SHA-1 hash.
struct LuaScript {
    source: &'static str,
    hash: String,
}

static CLAIM: LazyLock<LuaScript> = LazyLock::new(|| hash_script(include_str!("claim.lua")));
static WRITE: LazyLock<LuaScript> = LazyLock::new(|| hash_script(include_str!("write.lua")));
static RELEASE: LazyLock<LuaScript> = LazyLock::new(|| hash_script(include_str!("release.lua")));

fn hash_script(source: &'static str) -> LuaScript {
    let hash = Script::new(source).get_hash().into();
    LuaScript { source, hash }
}

/// Which command expresses an operation. An inconclusive reply leads to another encoding.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    /// A claim as `SET NX`, or a read as `GET`. A failed `SET NX` does not return the value.
    Plain,
    /// A claim that starts with `GETRANGE`, which serves a repeat without a script.
    ReadFirst,
    /// A release or a record as a native conditional command.
    Conditional(ConditionalDialect),
    /// `EVALSHA`.
    ScriptHash,
    /// `EVAL`, for a server that has not cached the script.
    ScriptSource,
}

/// The final result of a job.
pub(super) enum Outcome {
    Reply(Reply),
    /// The key has a value above `MAX_SMALL_VALUE`, which must be read separately.
    LargeValue {
        length: usize,
        remaining: Option<Duration>,
    },
}

/// What the dispatcher does with a job after a reply.
pub(super) enum NextStep {
    Complete(Outcome),
    /// Nothing was written. Send the job again at once with this encoding.
    Resend(Encoding),
    /// The command may have been applied, and another attempt may succeed.
    Retry(StoreError),
    /// Another attempt would fail too.
    Fail(StoreError),
}

/// Builds the command for `operation`.
pub(super) fn encode_operation(
    operation: &Operation,
    encoding: Encoding,
    is_followed_by_wait: bool,
) -> Cmd {
    let (key, token) = (operation.token.key.as_bytes(), &operation.token.value[..]);
    let call_script = |script: &LuaScript, value_length: usize| {
        let mut command = Cmd::with_capacity(9, 160 + value_length);
        match encoding {
            Encoding::ScriptSource => command.arg(("EVAL", script.source)),
            _ => command.arg(("EVALSHA", &script.hash)),
        };
        command.arg(("1", key, token)).take()
    };
    let wait_flag = is_followed_by_wait.then_some("1");
    match (&operation.action, encoding) {
        (Action::Release | Action::Record(..), Encoding::Conditional(dialect)) => {
            dialect.encode_operation(operation)
        }
        (Action::Claim { ttl, .. }, Encoding::Plain) => Cmd::with_capacity(6, 96)
            .arg(("SET", key, token, "NX", "PX", to_milliseconds(*ttl)))
            .take(),
        (Action::Claim { .. }, Encoding::ReadFirst) => Cmd::with_capacity(4, 64)
            .arg(("GETRANGE", key, "0", MAX_SMALL_VALUE))
            .take(),
        (Action::Claim { ttl, .. }, _) => call_script(&CLAIM, 0)
            .arg((to_milliseconds(*ttl), MAX_SMALL_VALUE, wait_flag))
            .take(),
        (Action::Read, Encoding::Plain) => redis::cmd("GET").arg(key).take(),
        (Action::Read, _) => call_script(&CLAIM, 0).arg((0, MAX_SMALL_VALUE)).take(),
        (action @ (Action::Renew(value, ttl) | Action::Record(value, ttl)), _) => {
            let accepts_absent = matches!(action, Action::Record(..));
            call_script(&WRITE, value.len())
                .arg((&value[..], to_milliseconds(*ttl)))
                .arg((accepts_absent, MAX_SMALL_VALUE))
                .take()
        }
        (Action::Release, _) => call_script(&RELEASE, 0).arg(wait_flag).take(),
    }
}

/// Decodes the reply to a command from [`encode_operation`].
pub(super) fn decode_reply(operation: &Operation, encoding: Encoding, reply: Value) -> NextStep {
    let is_set_nx = encoding == Encoding::Plain && matches!(operation.action, Action::Claim { .. });
    match (encoding, reply) {
        (Encoding::ReadFirst, Value::BulkString(value)) => match value.len() {
            0 => NextStep::Resend(Encoding::Plain),
            // A delayed read can find the token that a later attempt of this claim has written.
            1..=MAX_SMALL_VALUE if value != operation.token.value => complete_as_held(value, None),
            _ => NextStep::Resend(Encoding::ScriptHash),
        },
        (Encoding::ReadFirst, _) => NextStep::Resend(Encoding::ScriptHash),
        (_, Value::Okay | Value::Int(1)) => NextStep::Complete(Outcome::Reply(Reply::Applied)),
        (Encoding::Conditional(_), _) => NextStep::Resend(Encoding::ScriptHash),
        (_, Value::Nil) if is_set_nx => NextStep::Resend(Encoding::ScriptHash),
        (_, Value::Nil | Value::Int(0)) => NextStep::Complete(Outcome::Reply(Reply::NotFound)),
        (_, Value::BulkString(value)) => complete_as_held(value, None),
        (_, Value::Array(fields)) => decode_entry(fields),
        (_, Value::ServerError(error)) => decode_error(error, is_set_nx),
        _ => retry_malformed_reply(),
    }
}

/// Decodes a script's `{remaining TTL, value length, value}`.
fn decode_entry(fields: Vec<Value>) -> NextStep {
    let Ok(
        [
            Value::Int(remaining_ms),
            Value::Int(length),
            Value::BulkString(value),
        ],
    ) = <[Value; 3]>::try_from(fields)
    else {
        return retry_malformed_reply();
    };
    let remaining = u64::try_from(remaining_ms).ok().map(Duration::from_millis);
    match usize::try_from(length) {
        Ok(length) if length > value.len() => {
            NextStep::Complete(Outcome::LargeValue { length, remaining })
        }
        _ => complete_as_held(value, remaining),
    }
}

fn decode_error(error: ServerError, is_set_nx: bool) -> NextStep {
    let next_step = match error.code() {
        "NOSCRIPT" => return NextStep::Resend(Encoding::ScriptSource),
        // A server that rejects writes may still have the key, which the script reads first.
        "OOM" | "MISCONF" | "NOREPLICAS" if is_set_nx => {
            return NextStep::Resend(Encoding::ScriptHash);
        }
        "OOM" | "MISCONF" | "NOREPLICAS" | "WRONGTYPE" => NextStep::Fail,
        _ if error::is_permission_error(&error) => NextStep::Fail,
        // The Cluster client follows redirects, so this is a single-server connection.
        "MOVED" | "ASK" => {
            let message =
                "the server is a Cluster node: use `Store::cluster`, with the `cluster` feature";
            return NextStep::Fail(error::create_configuration_error(message));
        }
        // A proxy reports its own timeouts as errors, and the command may have been applied.
        _ => NextStep::Retry,
    };
    next_step(error::convert_error(error.into()))
}

fn complete_as_held(value: Vec<u8>, remaining: Option<Duration>) -> NextStep {
    let value = value.into();
    NextStep::Complete(Outcome::Reply(Reply::Held(Entry { value, remaining })))
}

fn retry_malformed_reply() -> NextStep {
    let message = "the reply has an unexpected type";
    NextStep::Retry(StoreError::from_message(
        StoreErrorKind::InvalidData,
        message,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::backend::OwnerToken;

    #[test]
    fn read_that_finds_its_own_token_is_not_a_conflict() {
        let (ttl, expects_record) = (Duration::from_secs(1), true);
        let operation = Operation {
            token: OwnerToken::new("key".into(), "token".into()),
            action: Action::Claim {
                ttl,
                expects_record,
            },
        };
        let decode_value = |value: &str| {
            decode_reply(
                &operation,
                Encoding::ReadFirst,
                Value::BulkString(value.into()),
            )
        };
        assert!(matches!(
            decode_value("token"),
            NextStep::Resend(Encoding::ScriptHash)
        ));
        assert!(matches!(
            decode_value("other"),
            NextStep::Complete(Outcome::Reply(Reply::Held(_)))
        ));
    }
}
