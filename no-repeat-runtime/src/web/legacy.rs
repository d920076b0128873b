//! Derives the keys and fingerprints that a `replay` request had in formats 1 and 2, so that the
//! records of those formats are still found.
//!
//! It rewrites the current hash inputs field by field. The rules and lists here never change.

use std::ops::Range;

use super::{
    address::{AddressResolver, ClientAddress, Proxies},
    body::HashedContent,
    caller::{Credentials, Origin, find_origin, normalize_scheme},
    content,
    cookie::{Cookie, read_cookies},
    forwarded::{Hop, parse_address},
    head::{Head, parse_idempotency_key},
    names::contains_any,
};
use crate::{
    key::{Field, FieldTag, HashInput, Key, form},
    record::{
        NOT_COMPARED,
        legacy::{FormatVersion, LegacyKey},
    },
};

/// Format 2 left out the cookies whose names start with one of these.
const V2_VOLATILE_PREFIXES: &str = "_ga_ _gat _gac_ _gcl_ _dc_gtm __utm _hj _clsk _uet _pk_ _sp_ _dd_s __hs mp_ \
    amp_ ph_ hm_lpvt hm_lvt cnzzdata sensorsdata ai_session utag_ ttcsid s_sq s_ppv s_nr optanon \
    intercom- __stripe_sid awsalb awselb aws-waf-token arraffinity gclb serverid bigipserver acw_tc \
    ingresscookie __cf _cf cf_clearance bm_ _abck ak_bmsc datadome _px incap_ nlbi_ reese84 _flash";

/// A `replay` request and its current hash inputs.
pub(super) struct LegacyKeySource<'a, H> {
    pub head: &'a H,
    pub proxies: &'a Proxies,
    pub body: Option<&'a HashedContent>,
    pub key_input: &'a HashInput,
    /// The offsets in `key_input` of the fields of an anonymous caller. Empty if there is none.
    pub caller_offsets: Range<usize>,
    /// `None` with `compare = false`.
    pub fingerprint_input: Option<&'a HashInput>,
}

impl<H: Head> LegacyKeySource<'_, H> {
    /// The keys of format 2 and then format 1, each unless it equals that of a later format.
    pub fn derive_keys(&self, format_key: impl Fn(&HashInput) -> Key) -> Vec<LegacyKey> {
        let mut legacy_keys = Vec::new();
        if !self.may_differ() {
            return legacy_keys;
        }
        let rewrite_inputs = |version| {
            let key = self.rewrite_input(self.key_input, &self.caller_offsets, version);
            let fingerprint =
                (self.fingerprint_input).map(|input| self.rewrite_input(input, &(0..0), version));
            (key, fingerprint)
        };
        let (v2, v1) = (
            rewrite_inputs(FormatVersion::V2),
            rewrite_inputs(FormatVersion::V1),
        );
        for (version, (key, fingerprint)) in [(FormatVersion::V2, &v2), (FormatVersion::V1, &v1)] {
            let is_current =
                key == self.key_input && fingerprint.as_ref() == self.fingerprint_input;
            if !is_current && (version == FormatVersion::V2 || v1 != v2) {
                legacy_keys.push(LegacyKey {
                    key: format_key(key),
                    fingerprint: fingerprint.as_ref().map_or(NOT_COMPARED, HashInput::digest),
                    version,
                });
            }
        }
        legacy_keys
    }

    /// Whether [`Self::rewrite_input`] could change anything. It does not allocate.
    fn may_differ(&self) -> bool {
        let may_change = |field: Field<'_>| {
            field.has_tag(FieldTag::Host)
                || field.has_tag(FieldTag::HeaderName)
                || field.has_tag(FieldTag::Group) && matches!(self.head.method(), "HEAD" | "TRACE")
                || field.has_tag(FieldTag::Query) && !self.head.query().is_empty()
        };
        let mut key_lines = self.head.header_lines("idempotency-key");
        let mut inputs = [self.key_input].into_iter().chain(self.fingerprint_input);
        !self.caller_offsets.is_empty()
            || self.body.is_some_and(|body| body.digest.is_normalized())
            || self
                .body
                .is_some_and(|body| !body.is_empty && self.head.has_header("content-encoding"))
            || inputs.any(|input| input.fields().any(may_change))
            || key_lines.next().is_some_and(|line| line.contains(&b','))
            || key_lines.next().is_some()
    }

    /// `current` as `version` would have written it.
    fn rewrite_input(
        &self,
        current: &HashInput,
        caller_offsets: &Range<usize>,
        version: FormatVersion,
    ) -> HashInput {
        let (head, is_v1) = (self.head, version == FormatVersion::V1);
        let has_group = current.fields().any(|field| field.has_tag(FieldTag::Group));
        let (mut input, mut header_name) = (HashInput::start(), "");
        for field in current.fields() {
            if caller_offsets.contains(&field.offset) {
                if field.offset == caller_offsets.start {
                    self.push_caller(&mut input, version);
                }
            } else if field.has_tag(FieldTag::Host)
                || (is_v1 && has_group && field.has_tag(FieldTag::Method))
            {
                // `version` had no such field.
            } else if field.has_tag(FieldTag::Query) {
                input.push(
                    FieldTag::Query,
                    form::canonicalize_query_with_tokens(head.query()),
                );
            } else if let Some(body) = self.body.filter(|_| field.has_tag(FieldTag::Body)) {
                // The fields after the body are its context.
                self.push_body(&mut input, body, version);
                break;
            } else if is_v1 && field.has_tag(FieldTag::IdempotencyKey) {
                let value = head.join_header("idempotency-key");
                input.push(
                    FieldTag::IdempotencyKey,
                    &*parse_idempotency_key(&value).unwrap_or_default(),
                );
            } else if is_v1 && field.has_tag(FieldTag::HeaderValue) {
                input.push(FieldTag::HeaderValue, head.join_header(header_name));
            } else {
                if field.has_tag(FieldTag::HeaderName) {
                    header_name = str::from_utf8(field.bytes).unwrap_or_default();
                }
                input.push_field(&field);
            }
        }
        input
    }

    /// Both formats counted CSRF tokens and no tenant headers. Format 1 decoded no body and had no
    /// context fields, and format 2 decoded only a single gzip or deflate coding.
    fn push_body(&self, input: &mut HashInput, body: &HashedContent, version: FormatVersion) {
        if version == FormatVersion::V1 {
            return input.push(FieldTag::Body, body.digest.hash_without_decoding());
        }
        let is_decoded = |coding: &[u8]| matches!(coding, b"gzip" | b"x-gzip" | b"deflate");
        let digest = match is_decoded(&content::read_content_encoding(self.head)) {
            true => body.digest.hash_with_tokens(),
            false => body.digest.hash_without_decoding(),
        };
        input.push(FieldTag::Body, digest);
        if !body.is_empty {
            content::push_content_headers(input, self.head, is_decoded);
        }
        content::push_headers(input, self.head, content::is_semantic_header);
    }

    fn push_caller(&self, input: &mut HashInput, version: FormatVersion) {
        let resolver = AddressResolver {
            parse_hops: parse_unquoted_hops,
            ..AddressResolver::new(self.head, self.proxies)
        };
        match version {
            FormatVersion::V1 => push_v1_caller(input, &resolver),
            _ => push_v2_caller(input, &resolver),
        }
    }
}

/// Format 1 took `Authorization` alone, or else the address, every cookie and fewer headers.
fn push_v1_caller(input: &mut HashInput, resolver: &AddressResolver<'_, impl Head>) {
    let head = resolver.head;
    if let Some(authorization) = head.header_lines("authorization").next() {
        return input.push(FieldTag::Authorization, normalize_scheme(authorization));
    }
    match resolver.find_client() {
        ClientAddress::Known(address) => Origin::Address(address.octets()).push_field(input),
        _ => Origin::Hops(resolver.format_all_hops()).push_field(input),
    }
    for cookie in read_cookies(head) {
        input.push(FieldTag::Cookie, cookie.pair);
    }
    let is_credential = |name: &str| {
        contains_any(name, "auth- token- key- user- userid- session-")
            && !contains_any(name, "user-agent sec- idempotency captcha")
    };
    for (name, value) in head.select_headers(is_credential) {
        input.push_header(name, &value);
    }
}

/// In format 2 any `Authorization` identified a person, and a CSRF cookie counted where nothing did.
fn push_v2_caller(input: &mut HashInput, resolver: &AddressResolver<'_, impl Head>) {
    let is_volatile = |cookie: &Cookie<'_>| {
        (V2_VOLATILE_PREFIXES.split(' ')).any(|prefix| cookie.name.starts_with(prefix))
    };
    let mut credentials = Credentials::read(resolver.head, is_volatile);
    let is_identified = credentials.identify_person(|_| true);
    credentials
        .cookies
        .retain(|cookie| !is_identified || !cookie.is_visitor_marker());
    credentials.push_fields(input, (!is_identified).then(|| find_origin(resolver)));
}

/// Both formats split `Forwarded` without regard to quotes, and knew no obfuscated ports.
fn parse_unquoted_hops(name: &str, value: &str) -> Vec<Hop> {
    let parse_entry = |entry: &str| {
        let mut parameters = entry.split(';').filter_map(|pair| pair.split_once('='));
        match parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("for")) {
            Some((_, node)) if name == "forwarded" => {
                parse_address(name, node.trim().trim_matches('"'))
            }
            _ => parse_address(name, entry),
        }
    };
    let entries = value.split(',').map(str::trim);
    entries
        .filter(|entry| !entry.is_empty())
        .map(parse_entry)
        .collect()
}
