//! The compare-and-set and compare-and-delete commands of Redis 8.4 and Valkey 9, which replace a
//! script when the key's value is exactly the owner token.

use redis::{Cmd, InfoDict, Value};

use super::{command::Encoding, error::is_unsupported};
use crate::store::backend::{Action, Operation, to_milliseconds};

/// The syntax of a server's conditional commands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConditionalDialect {
    Redis,
    Valkey,
}

impl ConditionalDialect {
    /// Reads the version in `INFO server`. Returns `None` if the server lacks the commands.
    pub fn detect(server_info: &InfoDict) -> Option<Self> {
        let parse_version = |field| {
            let version: String = server_info.get(field)?;
            let mut numbers = version.split('.').map(str::parse::<u32>);
            Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
        };
        match (
            parse_version("valkey_version"),
            parse_version("redis_version"),
        ) {
            (Some((9.., _)), _) => Some(Self::Valkey),
            (None, Some(version)) if version >= (8, 4) => Some(Self::Redis),
            _ => None,
        }
    }

    /// Encodes a record or a release.
    pub fn encode_operation(self, Operation { token, action }: &Operation) -> Cmd {
        let (key, token) = (token.key.as_bytes(), &token.value[..]);
        let mut command = Cmd::with_capacity(7, 160);
        match (action, self) {
            (Action::Record(value, ttl), _) => {
                let ttl_ms = to_milliseconds(*ttl);
                command.arg(("SET", key, &value[..], "IFEQ", token, "PX", ttl_ms))
            }
            (_, Self::Redis) => command.arg(("DELEX", key, "IFEQ", token)),
            (_, Self::Valkey) => command.arg(("DELIFEQ", key, token)),
        };
        command
    }
}

/// Whether the server or its ACL rejected a conditional command among `replies`.
pub(super) fn is_any_rejected<'a>(
    mut replies: impl Iterator<Item = (Encoding, &'a Value)>,
) -> bool {
    replies.any(|(encoding, reply)| {
        matches!(encoding, Encoding::Conditional(_)) && is_unsupported(reply)
    })
}
