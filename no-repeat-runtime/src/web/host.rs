//! Finds the host name that the client asked for, before any proxy rewrote it.

use std::borrow::Cow;

use super::{address::Proxies, forwarded, head::Head};
use crate::key::host::normalize_host;

/// The normalised host name of the request. `None` if it has no public one.
pub(super) fn find_host<'a>(head: &'a impl Head, proxies: &Proxies) -> Option<Cow<'a, str>> {
    let (mut host, mut forwarded_host, mut original_host, mut has_forwarded) =
        (None, None, None, false);
    for (name, value) in head.all_headers() {
        match name {
            "host" => host = host.or_else(|| read_first_entry(value)),
            "x-forwarded-host" => {
                forwarded_host = forwarded_host.or_else(|| read_first_entry(value))
            }
            "x-original-host" => original_host = original_host.or_else(|| read_first_entry(value)),
            "forwarded" => has_forwarded = true,
            _ => {}
        }
    }
    let forwarded_host = forwarded_host.or(original_host);
    if (forwarded_host.is_some() || has_forwarded) && !proxies.is_untrusted(head.peer()) {
        if let Some(authority) = forwarded_host {
            return normalize_host(authority);
        }
        let value = head.join_header("forwarded");
        if let Some(authority) = forwarded::find_host(&String::from_utf8_lossy(&value)) {
            return normalize_host(&authority).map(|name| name.into_owned().into());
        }
    }
    normalize_host(host.or_else(|| head.authority())?)
}

/// The first entry of the comma-separated list `value`, unless it is empty.
fn read_first_entry(value: &[u8]) -> Option<&str> {
    let entry = value.split(|byte| *byte == b',').next()?.trim_ascii();
    str::from_utf8(entry).ok().filter(|entry| !entry.is_empty())
}
