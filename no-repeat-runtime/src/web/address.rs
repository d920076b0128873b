//! Finds the client's address from the peer, the forwarding headers and the trusted proxies.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use super::{
    forwarded::{self, Hop},
    head::Head,
};

/// The headers that show that a request came through a proxy. Their order is part of the key format.
const FORWARDING_HEADERS: [&str; 5] = [
    "x-forwarded-for",
    "forwarded",
    "x-real-ip",
    "cf-connecting-ip",
    "true-client-ip",
];

/// What the app has declared about its proxies.
pub(crate) struct Proxies {
    /// `None` if the app has not called `trusted_proxies`.
    pub trusted: Option<Vec<IpNet>>,
    /// The name of the forwarding header, in lower case.
    pub header: String,
}

impl Default for Proxies {
    fn default() -> Self {
        Self {
            trusted: None,
            header: FORWARDING_HEADERS[0].into(),
        }
    }
}

impl Proxies {
    /// Whether the app has declared proxies, and `peer` is not one of them. With no `peer`, as on a
    /// Unix socket, the peer is taken for a proxy if the app has any.
    pub(super) fn is_untrusted(&self, peer: Option<IpAddr>) -> bool {
        self.trusted.as_ref().is_some_and(|networks| match peer {
            Some(peer) => !(networks.iter()).any(|network| network.contains(&peer.to_canonical())),
            None => networks.is_empty(),
        })
    }

    /// The names of all forwarding headers, the app's own included.
    fn header_names(&self) -> impl Iterator<Item = &str> {
        let custom = Some(&*self.header).filter(|name| !FORWARDING_HEADERS.contains(name));
        FORWARDING_HEADERS.into_iter().chain(custom)
    }
}

/// The client's address, or why it is not known.
pub(super) enum ClientAddress {
    /// An IPv4 address is in its mapped form, so that both forms are equal.
    Known(Ipv6Addr),
    /// There is no peer address and no proxy, as on a Unix socket or in a test.
    NoPeer,
    /// A trusted proxy does not disclose it.
    Undisclosed,
    /// A trusted proxy has sent something that is not an address.
    Malformed,
    /// The request came through a proxy, and the app has not called `trusted_proxies`.
    UndeclaredProxy,
    /// A trusted proxy has sent it in another header than the declared one.
    InOtherHeader,
}

impl From<Option<IpAddr>> for ClientAddress {
    fn from(address: Option<IpAddr>) -> Self {
        match address {
            Some(IpAddr::V4(address)) => Self::Known(address.to_ipv6_mapped()),
            Some(IpAddr::V6(address)) => Self::Known(address),
            None => Self::NoPeer,
        }
    }
}

/// Reads the forwarding headers of one request.
pub(super) struct AddressResolver<'a, H> {
    pub head: &'a H,
    pub proxies: &'a Proxies,
    /// Takes a header's name and value.
    pub parse_hops: fn(&str, &str) -> Vec<Hop>,
}

impl<'a, H: Head> AddressResolver<'a, H> {
    pub fn new(head: &'a H, proxies: &'a Proxies) -> Self {
        Self {
            head,
            proxies,
            parse_hops: forwarded::parse_hops,
        }
    }

    /// The address that the client cannot have chosen.
    pub fn find_client(&self) -> ClientAddress {
        let Self { head, proxies, .. } = *self;
        let peer = head.peer().map(|peer| peer.to_canonical());
        let is_forwarded = || proxies.header_names().any(|name| head.has_header(name));
        if proxies.trusted.is_none() && peer.is_none_or(is_private) && is_forwarded() {
            return ClientAddress::UndeclaredProxy;
        }
        if proxies.trusted.is_none() || proxies.is_untrusted(peer) {
            return peer.into();
        }

        // Stop at the first address outside `trusted_proxies`. Entries to its left are
        // client-controlled.
        let mut client = None;
        for hop in self.read_hops(&proxies.header).into_iter().rev() {
            match hop {
                Hop::Address(address) => client = Some(address),
                Hop::Undisclosed(_) => return ClientAddress::Undisclosed,
                Hop::Malformed(_) => return ClientAddress::Malformed,
            }
            if proxies.is_untrusted(client) {
                break;
            }
        }
        if client.is_none() && is_forwarded() {
            return ClientAddress::InOtherHeader;
        }
        client.or(peer).into()
    }

    /// The unverified hops up to the first public address, which tell one client from another.
    /// Later hops are left out, since two clicks may come through two edge servers of a CDN.
    pub fn format_origin(&self) -> String {
        let is_public = |hop: &Hop| matches!(hop, Hop::Address(address) if !is_private(*address));
        let chains = self.proxies.header_names().filter_map(|name| {
            let hops = self.read_hops(name);
            let chain = format_hops(&hops[..=hops.iter().position(is_public)?]);
            // A declared header goes first, then a CDN's own: `X-Real-IP` may be its edge server.
            let is_declared = name == self.proxies.header && name != FORWARDING_HEADERS[0];
            let is_from_cdn = matches!(name, "cf-connecting-ip" | "true-client-ip");
            Some(((!is_declared, !is_from_cdn), chain))
        });
        let best = chains.min_by_key(|(rank, _)| *rank);
        best.map_or_else(|| self.format_all_hops(), |(_, chain)| chain)
    }

    /// Every hop of every forwarding header.
    pub fn format_all_hops(&self) -> String {
        let names = self.proxies.header_names();
        names
            .map(|name| format_hops(&self.read_hops(name)))
            .collect()
    }

    fn read_hops(&self, name: &str) -> Vec<Hop> {
        match &*self.head.join_header(name) {
            [] => Vec::new(),
            value => (self.parse_hops)(name, &String::from_utf8_lossy(value)),
        }
    }
}

/// Each of `hops`, followed by a comma.
fn format_hops(hops: &[Hop]) -> String {
    hops.iter().map(|hop| format!("{hop},")).collect()
}

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            // 100.64.0.0/10, which cloud load balancers and overlay networks use.
            let is_shared = matches!(v4.octets(), [100, 64..128, ..]);
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || is_shared
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}
