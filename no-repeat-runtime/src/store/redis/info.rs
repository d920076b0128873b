//! Reads the replication fields of `INFO`.

use std::fmt;

use redis::{Cmd, InfoDict};

/// A server's host and port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl<Host: Into<String>> From<(Host, u16)> for Address {
    fn from((host, port): (Host, u16)) -> Self {
        let host = host.into();
        Self { host, port }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// A replica that has completed its initial sync, as its primary reports it.
pub(super) struct Replica {
    pub address: Address,
    /// The replication offset that it has acknowledged. Dragonfly does not report it.
    pub offset: Option<u64>,
    /// The seconds since its last acknowledgement. On Dragonfly, the writes that it lacks.
    pub lag: u64,
}

/// Builds `INFO section`.
pub(super) fn build_info_command(section: &str) -> Cmd {
    redis::cmd("INFO").arg(section).take()
}

/// Whether the server is a replica. A writable replica loses its writes at the next sync.
pub(super) fn is_replica(replication_info: &InfoDict) -> bool {
    let role: Option<String> = replication_info.get("role");
    matches!(role.as_deref(), Some("slave" | "replica"))
}

/// The replicas that could be promoted.
pub(super) fn parse_replicas(replication_info: &InfoDict) -> Vec<Replica> {
    let names = replication_info.keys();
    names
        .filter(|name| name.starts_with("slave"))
        .filter_map(|name| parse_replica(&replication_info.get::<String>(name)?))
        .collect()
}

/// Parses `ip=10.0.0.2,port=6379,state=online,offset=42,lag=0`.
fn parse_replica(fields: &str) -> Option<Replica> {
    let get_field = |prefix| {
        fields
            .split(',')
            .find_map(|field| field.strip_prefix(prefix))
    };
    let get_number = |prefix| get_field(prefix)?.parse::<u64>().ok();
    get_field("state=").filter(|state| matches!(*state, "online" | "stable_sync"))?;
    Some(Replica {
        address: (get_field("ip=")?, get_field("port=")?.parse().ok()?).into(),
        offset: get_number("offset="),
        lag: get_number("lag=").unwrap_or_default(),
    })
}
