//! Identifies a caller who has no `user_id` and no session, by credentials and address.
//!
//! A caller is all of its credentials together, without what is known to change between two clicks.
//! An unknown cookie counts, since taking two callers for one would lose a request.

use std::borrow::Cow;

use super::{
    address::{AddressResolver, ClientAddress, Proxies},
    cookie::{Cookie, read_cookies},
    head::{Head, deduplicate_value},
    names::{contains_any, equals_any, is_credential_header, is_personal, is_tenant_header},
};
use crate::{
    key::{FieldTag, HashInput, parameters, write_length_prefixed},
    refusal::RefusalReason,
};

/// The schemes with which a whole site is often put behind one password.
const PASSWORD_SCHEMES: &str = "basic digest";
/// The schemes that sign each request anew, and the parameters of theirs that name the signer.
const SIGNING_SCHEMES: &str = "digest hawk oauth signature aws4-hmac-sha256";
const SIGNER_PARAMETERS: &str =
    "username username* realm id keyid credential oauth_consumer_key oauth_token";

/// Adds the caller's fields to `input`. Returns whether they include a credential or a cookie.
///
/// With `has_idempotency_key`, the key already tells requests apart, and a retry may come from
/// another address. So any credential identifies the caller, and the address is only a fallback.
pub(super) fn push_caller(
    input: &mut HashInput,
    head: &impl Head,
    proxies: &Proxies,
    has_idempotency_key: bool,
) -> Result<bool, RefusalReason> {
    let mut credentials = Credentials::read(head, Cookie::is_volatile);
    let has_session = credentials.cookies.iter().any(Cookie::could_be_session);
    let is_identified = credentials.identify_person(|value| !has_password_scheme(value))
        || (has_idempotency_key && (has_session || credentials.have_secret_header()));

    let mut origin = None;
    if is_identified {
        credentials
            .cookies
            .retain(|cookie| !cookie.is_visitor_marker());
    } else {
        credentials
            .cookies
            .retain(|cookie| !has_session || !cookie.is_csrf_token());
        origin = Some(find_origin(&AddressResolver::new(head, proxies)));
    }
    let has_header = !credentials.authorizations.is_empty() || !credentials.headers.is_empty();
    if let (Some(Origin::Hops(hops)), Some(fix)) = (&origin, head.missing_peer())
        && hops.is_empty()
        && !has_header
        && !has_idempotency_key
    {
        return Err(RefusalReason::Misconfigured(fix));
    }
    credentials.push_fields(input, origin);
    Ok(has_header || !credentials.cookies.is_empty())
}

/// Where a request came from.
pub(super) enum Origin {
    Address([u8; 16]),
    /// What the forwarding headers say, unverified. It is empty if there are none.
    Hops(String),
}

pub(super) fn find_origin(resolver: &AddressResolver<'_, impl Head>) -> Origin {
    // An undeclared proxy may have a public address, as the edge server of a CDN has.
    let hops = resolver.format_origin();
    match resolver.find_client() {
        ClientAddress::Known(address) if resolver.proxies.trusted.is_some() || hops.is_empty() => {
            Origin::Address(address.octets())
        }
        _ => Origin::Hops(hops),
    }
}

impl Origin {
    pub fn push_field(self, input: &mut HashInput) {
        match self {
            Self::Address(octets) => input.push(FieldTag::Address, octets),
            Self::Hops(hops) => input.push(FieldTag::Chain, hops),
        }
    }
}

/// The headers and cookies of a request that may identify its caller.
pub(super) struct Credentials<'a> {
    /// The stable part of each `Authorization` line.
    authorizations: Vec<Vec<u8>>,
    /// The other credential headers, sorted by name.
    headers: Vec<(&'a str, Cow<'a, [u8]>)>,
    pub cookies: Vec<Cookie<'a>>,
}

impl<'a> Credentials<'a> {
    pub fn read(head: &'a impl Head, is_ignored: impl Fn(&Cookie<'a>) -> bool) -> Self {
        let lines = head.header_lines("authorization").map(deduplicate_value);
        let mut authorizations: Vec<_> = lines.map(extract_signer).collect();
        authorizations.dedup();
        let mut cookies = read_cookies(head);
        cookies.retain(|cookie| !is_ignored(cookie));
        cookies.dedup_by_key(|cookie| cookie.pair);
        Self {
            authorizations,
            headers: head.select_headers(is_credential_header),
            cookies,
        }
    }

    /// Whether they identify one person. `is_personal_authorization` decides that for the value of
    /// `Authorization`, or of a header such as `X-Authorization`.
    pub fn identify_person(&self, is_personal_authorization: impl Fn(&[u8]) -> bool) -> bool {
        // A header such as `X-Tenant-Id` is shared by many people.
        let is_personal_header = |(name, value): &(&str, Cow<'_, [u8]>)| {
            is_personal(name.trim_end_matches("-id"), value)
                && (!name.ends_with("authorization") || is_personal_authorization(value))
        };
        self.authorizations
            .iter()
            .any(|value| is_personal_authorization(value))
            || self.cookies.iter().any(Cookie::is_personal)
            || self.headers.iter().any(is_personal_header)
    }

    /// Whether a header holds a credential, and not only the name of a tenant.
    fn have_secret_header(&self) -> bool {
        let is_secret = |(name, value): &(&str, Cow<'_, [u8]>)| {
            !value.is_empty() && (!is_tenant_header(name) || contains_any(name, "key token"))
        };
        !self.authorizations.is_empty() || self.headers.iter().any(is_secret)
    }

    /// Adds them to `input`, with `origin` if the address counts too.
    pub fn push_fields(&self, input: &mut HashInput, origin: Option<Origin>) {
        for authorization in &self.authorizations {
            input.push(FieldTag::Authorization, authorization);
        }
        if let Some(origin) = origin {
            origin.push_field(input);
        }
        for cookie in &self.cookies {
            input.push(FieldTag::Cookie, cookie.pair);
        }
        for (name, value) in &self.headers {
            let value = deduplicate_value(value);
            match name.ends_with("authorization") {
                true => input.push_header(name, &extract_signer(value)),
                false => input.push_header(name, value),
            };
        }
    }
}

fn has_password_scheme(authorization: &[u8]) -> bool {
    let scheme = authorization.split(|byte| *byte == b' ').next();
    equals_any(
        &String::from_utf8_lossy(scheme.unwrap_or_default()),
        PASSWORD_SCHEMES,
    )
}

/// `authorization` with its scheme in lower case and one space after that.
pub(super) fn normalize_scheme(authorization: &[u8]) -> Vec<u8> {
    let Some(space_index) = memchr::memchr(b' ', authorization) else {
        return authorization.to_vec();
    };
    let scheme = authorization[..=space_index].to_ascii_lowercase();
    [&scheme, authorization[space_index..].trim_ascii()].concat()
}

/// The part of `authorization` that stays the same from one request to the next.
fn extract_signer(authorization: &[u8]) -> Vec<u8> {
    let normalized = normalize_scheme(authorization);
    let halves = str::from_utf8(&normalized)
        .ok()
        .and_then(|text| text.split_once(' '));
    let Some((scheme, list)) = halves.filter(|(scheme, _)| equals_any(scheme, SIGNING_SCHEMES))
    else {
        return normalized;
    };
    let mut signer_parameters: Vec<_> = parameters::parse_list(list, ',')
        .filter(|(name, _)| equals_any(name, SIGNER_PARAMETERS))
        .map(|(name, value)| (name.to_ascii_lowercase(), value))
        .collect();
    if signer_parameters.iter().all(|(name, _)| name == "realm") {
        return normalized;
    }
    signer_parameters.sort();
    let mut signer = format!("{scheme} ").into_bytes();
    for (name, value) in &signer_parameters {
        write_length_prefixed(&mut signer, name.as_bytes());
        write_length_prefixed(&mut signer, value.as_bytes());
    }
    signer
}
