//! The parts of a request that can make up its key.

/// One part of a key, for [`Policy::key`](crate::Policy::key). The attribute's `key` option writes
/// the same parts in snake case, and documents each.
///
/// ```
/// use no_repeat_runtime::{KeyPart::*, Policy};
///
/// const ORDERS: Policy = Policy::window().key(&[UserId, Optional(&Header("x-device")), Body]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyPart {
    /// The signed-in user.
    UserId,
    /// The application's session.
    Session,
    /// The client's address.
    Ip,
    /// The signed-in user, else the session, else the request's credentials.
    Caller,
    /// The query string.
    Query,
    /// The body, with the headers that change its meaning or select a tenant.
    Body,
    /// The `Idempotency-Key` header.
    IdempotencyKey,
    /// The header with this name.
    Header(&'static str),
    /// No value. It declares that a `replay` response is meant for any caller.
    Shared,
    /// A part whose absence counts as a value. A request without an optional `IdempotencyKey` runs
    /// unguarded.
    Optional(&'static KeyPart),
}

/// Whether a key contains a part.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    Unused,
    Optional,
    Required,
}

impl Presence {
    /// Whether the part is optional or required.
    pub const fn is_used(self) -> bool {
        !matches!(self, Self::Unused)
    }

    /// Whether a request without the part has no key.
    pub const fn is_required(self) -> bool {
        matches!(self, Self::Required)
    }
}

/// A list of key parts, in a form that does not depend on their order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct KeySpec {
    pub user_id: Presence,
    pub session: Presence,
    pub ip: Presence,
    pub idempotency_key: Presence,
    pub has_caller: bool,
    pub has_query: bool,
    pub has_body: bool,
    pub has_headers: bool,
    pub is_shared: bool,
    parts: &'static [KeyPart],
}

impl KeySpec {
    /// Indexes `parts`.
    pub const fn new(parts: &'static [KeyPart]) -> Self {
        let mut spec = Self {
            user_id: Presence::Unused,
            session: Presence::Unused,
            ip: Presence::Unused,
            idempotency_key: Presence::Unused,
            has_caller: false,
            has_query: false,
            has_body: false,
            has_headers: false,
            is_shared: false,
            parts,
        };
        let mut remaining = parts;
        while let [part, rest @ ..] = remaining {
            match unwrap_optional(part) {
                (KeyPart::UserId, presence) => spec.user_id = presence,
                (KeyPart::Session, presence) => spec.session = presence,
                (KeyPart::Ip, presence) => spec.ip = presence,
                (KeyPart::IdempotencyKey, presence) => spec.idempotency_key = presence,
                (KeyPart::Header(_), _) => spec.has_headers = true,
                (KeyPart::Caller, _) => spec.has_caller = true,
                (KeyPart::Query, _) => spec.has_query = true,
                (KeyPart::Body, _) => spec.has_body = true,
                (KeyPart::Shared | KeyPart::Optional(_), _) => spec.is_shared = true,
            }
            remaining = rest;
        }
        spec
    }

    /// Whether a request without an `Idempotency-Key` runs unguarded.
    pub const fn is_idempotency_key_optional(&self) -> bool {
        matches!(self.idempotency_key, Presence::Optional)
    }

    /// Whether only one user or session, or explicitly any caller, can produce the key.
    pub const fn has_verified_owner(&self) -> bool {
        self.is_shared || self.user_id.is_required() || self.session.is_required()
    }

    /// The header parts, sorted by their lower-case names. That order is a stored format.
    pub fn get_headers(&self) -> Vec<(&'static str, Presence)> {
        let parts = self.parts.iter().filter(|_| self.has_headers);
        let headers = parts.filter_map(|part| match unwrap_optional(part) {
            (KeyPart::Header(name), presence) => Some((*name, presence)),
            _ => None,
        });
        let mut headers: Vec<_> = headers.collect();
        headers.sort_by_cached_key(|(name, _)| name.to_ascii_lowercase());
        headers
    }
}

const fn unwrap_optional(mut part: &KeyPart) -> (&KeyPart, Presence) {
    let mut presence = Presence::Required;
    while let KeyPart::Optional(inner) = part {
        (part, presence) = (inner, Presence::Optional);
    }
    (part, presence)
}

/// Panics if a part of `parts` is invalid by itself.
#[track_caller]
pub(super) const fn validate_parts(mut parts: &[KeyPart]) {
    while let [part, rest @ ..] = parts {
        match unwrap_optional(part) {
            (
                KeyPart::Caller | KeyPart::Query | KeyPart::Body | KeyPart::Shared,
                Presence::Optional,
            ) => panic!(
                "`caller`, `query`, `body` and `shared` are never missing: remove `optional`"
            ),
            (KeyPart::Header(name), _) => assert!(
                is_header_name(name.as_bytes()),
                "`header` takes one header name, such as \"x-device\""
            ),
            _ => {}
        }
        parts = rest;
    }
}

/// Whether `name` is an RFC 9110 token.
const fn is_header_name(name: &[u8]) -> bool {
    let mut remaining = name;
    while let [byte, rest @ ..] = remaining {
        let is_symbol = matches!(byte, b'!' | b'#'..=b'\'' | b'*' | b'+' | b'-' | b'.' | b'^'..=b'`' | b'|' | b'~');
        if !is_symbol && !byte.is_ascii_alphanumeric() {
            return false;
        }
        remaining = rest;
    }
    !name.is_empty()
}
