//! Parses the forwarding headers: `Forwarded` (RFC 7239), and address lists such as `X-Forwarded-For`.

use std::{fmt, net::IpAddr};

use crate::key::parameters;

/// One entry of a forwarding header: the peer of one proxy.
pub(super) enum Hop {
    Address(IpAddr),
    /// `unknown`, or an obfuscated identifier: the proxy does not disclose the address.
    Undisclosed(String),
    Malformed(String),
}

impl fmt::Display for Hop {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(formatter),
            Self::Undisclosed(text) | Self::Malformed(text) => text.fmt(formatter),
        }
    }
}

/// The hops in `value`, the value of the header `name`, from the client to the nearest proxy.
pub(super) fn parse_hops(name: &str, value: &str) -> Vec<Hop> {
    if name == "forwarded" {
        return split_elements(value)
            .into_iter()
            .map(parse_element)
            .collect();
    }
    let entries = value.split(',').map(str::trim);
    let entries = entries.filter(|entry| !entry.is_empty());
    entries.map(|entry| parse_address(name, entry)).collect()
}

/// The first `host` parameter in `value`, the value of a `Forwarded` header.
pub(super) fn find_host(value: &str) -> Option<String> {
    let mut elements = split_elements(value).into_iter();
    let host = elements.find_map(|element| parameters::find_value(element, ';', "host"));
    host.map(String::from)
}

/// Splits a `Forwarded` value at the commas outside quoted strings.
///
/// It scans from the right. Proxies append their elements, so a quote that the client has left open
/// cannot change how theirs are read.
fn split_elements(value: &str) -> Vec<&str> {
    let (mut elements, mut end, mut is_quoted) = (Vec::new(), value.len(), false);
    for (index, byte) in value.bytes().enumerate().rev() {
        match byte {
            // A quote inside a quoted string has a backslash before it. The opening one has `=`.
            b'"' => is_quoted = !is_quoted || value[..index].ends_with('\\'),
            b',' if !is_quoted => {
                elements.push(value[index + 1..end].trim());
                end = index;
            }
            _ => {}
        }
    }
    elements.push(value[..end].trim());
    elements.retain(|element| !element.is_empty());
    elements.reverse();
    elements
}

/// The hop that the `for` parameter of a `Forwarded` element names.
fn parse_element(element: &str) -> Hop {
    let node = match parameters::find_value(element, ';', "for") {
        Some(node) => node,
        None if element.contains('=') => "unknown".into(),
        None => element.into(),
    };
    let without_obfuscated_port = node.split(":_").next().unwrap_or_default();
    let name = node.split(':').next().unwrap_or_default();
    if name.starts_with('_') || name.eq_ignore_ascii_case("unknown") {
        return Hop::Undisclosed(name.into());
    }
    parse_address("forwarded", without_obfuscated_port)
}

/// Parses an address from the header `name`, with or without brackets and a numeric port.
pub(super) fn parse_address(name: &str, text: &str) -> Hop {
    let parse_bare = |text: &str| {
        let text = text.trim_start_matches('[').trim_end_matches(']');
        text.parse::<IpAddr>().ok()
    };
    let parse_with_port = || {
        let (address, port) = text.rsplit_once(':')?;
        port.parse::<u16>().ok().and(parse_bare(address))
    };
    let address = match name {
        // Without brackets a short port looks like an IPv6 group. This header always has a port.
        "cloudfront-viewer-address" => parse_with_port().or_else(|| parse_bare(text)),
        _ => parse_bare(text).or_else(parse_with_port),
    };
    match address {
        Some(address) => Hop::Address(address.to_canonical()),
        None => Hop::Malformed(text.into()),
    }
}
