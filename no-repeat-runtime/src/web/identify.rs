//! Derives a request's key and fingerprint from the parts that its policy names.

use std::ops::Range;

use super::{
    address::{AddressResolver, ClientAddress, Proxies},
    body::HashedContent,
    caller, content,
    head::{self, Head},
    hooks::{IdentityHook, IdentityHooks},
    host::find_host,
    legacy::LegacyKeySource,
    names::is_credential_header,
};
use crate::{
    arguments::{CallArguments, get_bytes},
    key::{FieldTag, HashInput, form},
    key_request::KeyRequest,
    policy::{KeyPart, Mode, Presence},
    record::NOT_COMPARED,
    refusal::RefusalReason,
};

const NO_USER_ID: &str = "the key has `user_id`, but nothing says who is signed in: add \
    `.user_id(|req| …)` to `NoRepeat::builder` (on axum, to the layer), or `user_id = …` to the attribute";
const NO_SESSION: &str = "the key has `session`, but nothing names the session: add \
    `.session(|req| …)` to `NoRepeat::builder` (on axum, to the layer)";
const UNDECLARED_PROXY: &str = "the key has `ip`, and this request came through a proxy that the \
    guard has not been told of: add `.trusted_proxies([\"10.0.0.0/8\".parse()?])` with the \
    proxy's network to `NoRepeat::builder`, or `.trusted_proxies([])` if there is no proxy";
const OTHER_HEADER: &str = "the key has `ip`, and a trusted proxy names the client in another \
    header than the guard reads: add `.forwarding_header(\"x-real-ip\")` with the proxy's header \
    to `NoRepeat::builder`";
const MALFORMED_ADDRESS: &str = "The forwarding header does not hold the client's address.";

/// Everything that a key is derived from, except the body.
pub(super) struct KeySource<'a, R> {
    pub request: &'a R,
    pub arguments: &'a CallArguments,
    pub hooks: &'a IdentityHooks<R>,
    pub proxies: &'a Proxies,
}

/// A key's hash input, without the body.
pub(super) struct PartialKey {
    input: HashInput,
    /// The offsets in `input` of the `caller` part, if that is the request's credentials.
    caller_offsets: Range<usize>,
    /// `input` may contain a password, which could be guessed offline from the key.
    is_secret: bool,
}

impl PartialKey {
    /// Adds a field, unless `text` is empty. Returns whether it did.
    fn push_text(&mut self, tag: FieldTag, text: impl AsRef<[u8]>) -> bool {
        let is_present = !text.as_ref().is_empty();
        if is_present {
            self.input.push(tag, text);
        }
        is_present
    }
}

impl<R: Head> KeySource<'_, R> {
    /// Reads every part of the key but the body.
    pub fn start_key(&self) -> Result<PartialKey, RefusalReason> {
        let mut key = PartialKey {
            input: HashInput::start(),
            caller_offsets: 0..0,
            is_secret: false,
        };
        self.push_scope(&mut key);

        let policy = self.arguments.policy;
        let spec = &policy.key;
        let require_if = |is_used| match is_used {
            true => Presence::Required,
            false => Presence::Unused,
        };
        // The order of the parts is a stored format.
        let parts = [
            (KeyPart::UserId, spec.user_id),
            (KeyPart::Session, spec.session),
            (KeyPart::Ip, spec.ip),
            (KeyPart::Caller, require_if(spec.has_caller)),
            (KeyPart::Query, require_if(spec.has_query)),
            (KeyPart::IdempotencyKey, spec.idempotency_key),
        ];
        let headers = spec.get_headers().into_iter();
        let headers = headers.map(|(name, presence)| (KeyPart::Header(name), presence));
        let mut has_request_parts = spec.has_body;
        for (part, presence) in parts.into_iter().chain(headers).filter(|it| it.1.is_used()) {
            has_request_parts = true;
            if self.push_part(&mut key, part)? {
                continue;
            }
            let is_identity = matches!(part, KeyPart::UserId | KeyPart::Session);
            if !presence.is_required() {
                key.input.push(FieldTag::Absent, []);
            } else if is_identity && policy.allows_missing && spec.idempotency_key.is_used() {
                // The client has asked for deduplication, so an anonymous request is guarded too.
                self.push_anonymous_caller(&mut key)?;
            } else {
                return Err(get_missing_reason(part));
            }
        }
        (self.arguments).push_key_parts(&mut key.input, has_request_parts, spec.is_shared)?;
        Ok(key)
    }

    /// Completes `key` with `body`, which is `None` if the body does not count.
    pub fn finish_key(
        &self,
        mut key: PartialKey,
        body: Option<&HashedContent>,
        prefix: &str,
    ) -> KeyRequest {
        let CallArguments {
            policy,
            expire,
            wait,
            ..
        } = *self.arguments;
        let (is_replay, supersedes) = (policy.mode == Mode::Replay, self.supersedes());
        if let Some(body) = body.filter(|_| policy.key.has_body && !supersedes) {
            self.push_body(&mut key.input, body);
            key.is_secret |= !body.is_empty;
        }
        let fingerprint_input = body
            .filter(|_| policy.compares || supersedes)
            .map(|body| self.build_fingerprint_input(body));

        let format_key =
            |input: &HashInput| input.key(policy.prefix.unwrap_or(prefix), policy.group);
        let mut key_request = KeyRequest::new(format_key(&key.input), policy, expire, wait);
        let fingerprint = fingerprint_input.as_ref().map(HashInput::digest);
        key_request.fingerprint = fingerprint.or(is_replay.then_some(NOT_COMPARED));
        key_request.supersedes = supersedes;
        key_request.is_key_secret = key.is_secret;
        if is_replay {
            let legacy = LegacyKeySource {
                head: self.request,
                proxies: self.proxies,
                body,
                key_input: &key.input,
                caller_offsets: key.caller_offsets,
                fingerprint_input: fingerprint_input.as_ref(),
            };
            key_request.legacy_keys = legacy.derive_keys(format_key);
        }
        key_request
    }

    /// Setting 1, 2 and then 1 again is three changes. So under the default key these methods share
    /// one key for each caller and path, which holds the fingerprint of the last request.
    fn supersedes(&self) -> bool {
        self.arguments.policy.may_supersede
            && matches!(self.request.method(), "PUT" | "PATCH" | "DELETE")
    }

    /// Adds the fields that come before the parts: the mode, the tenant or host, and the route.
    fn push_scope(&self, key: &mut PartialKey) {
        let (policy, method) = (self.arguments.policy, self.request.method());
        key.input.push(FieldTag::Mode, [policy.mode as u8]);
        if self.hooks.tenant.is_some() {
            self.push_hook(key, FieldTag::Tenant, &self.hooks.tenant);
        } else if (policy.has_default_key || policy.mode == Mode::Replay)
            && let Some(host) = find_host(self.request, self.proxies)
        {
            key.input.push(FieldTag::Host, &*host);
        }
        if self.supersedes() {
            key.input.push(FieldTag::Latest, []);
        } else if policy.group.is_none() || matches!(method, "HEAD" | "TRACE") {
            // A probe of a route in a group must not use up the group's key.
            key.input.push(FieldTag::Method, method);
        }
        match policy.group {
            Some(group) => key.input.push(FieldTag::Group, group),
            None => self.push_path(&mut key.input),
        }
    }

    fn build_fingerprint_input(&self, body: &HashedContent) -> HashInput {
        let mut input = HashInput::start();
        input.push(FieldTag::Method, self.request.method());
        if !self.supersedes() {
            self.push_path(&mut input);
        }
        input.push(
            FieldTag::Query,
            form::canonicalize_query(self.request.query()),
        );
        self.push_body(&mut input, body);
        input
    }

    fn push_path(&self, input: &mut HashInput) {
        // These escapes are not decoded, and the client may have sent them in lower case.
        let mut path = self.request.path();
        if path.contains('%') {
            path = path.replace("%2f", "%2F").replace("%2b", "%2B").into();
        }
        input.push(FieldTag::Path, &*path);
    }

    fn push_body(&self, input: &mut HashInput, body: &HashedContent) {
        input.push(FieldTag::Body, body.digest.digest);
        content::push_body_context(input, self.request, !body.is_empty);
    }

    /// Adds the fields of `part`. This and the methods below return `false` if it is missing.
    fn push_part(&self, key: &mut PartialKey, part: KeyPart) -> Result<bool, RefusalReason> {
        let Self { request, hooks, .. } = *self;
        Ok(match part {
            KeyPart::UserId => self.push_user_id(key)?,
            KeyPart::Session if hooks.session.is_none() => {
                return Err(RefusalReason::Misconfigured(NO_SESSION));
            }
            KeyPart::Session => self.push_hook(key, FieldTag::Session, &hooks.session),
            KeyPart::Ip => self.push_address(key)?,
            KeyPart::Caller => {
                if !self.push_signed_in_user(key)? {
                    key.caller_offsets = self.push_anonymous_caller(key)?;
                }
                true
            }
            KeyPart::Query if !self.supersedes() => {
                let query = form::canonicalize_query(request.query());
                key.is_secret |= !query.is_empty();
                key.input.push(FieldTag::Query, query);
                true
            }
            KeyPart::IdempotencyKey => {
                let value = head::read_idempotency_key(request)?;
                !value.trim().is_empty() && key.push_text(FieldTag::IdempotencyKey, &*value)
            }
            KeyPart::Header(name) => {
                let name = &name.to_ascii_lowercase();
                key.is_secret |=
                    name == "cookie" || name.contains("pass") || is_credential_header(name);
                let value = request.join_header(name);
                key.input.push_header(name, head::deduplicate_value(&value))
            }
            _ => true,
        })
    }

    fn push_address(&self, key: &mut PartialKey) -> Result<bool, RefusalReason> {
        match AddressResolver::new(self.request, self.proxies).find_client() {
            ClientAddress::Known(address) => Ok(key.push_text(FieldTag::Address, address.octets())),
            ClientAddress::NoPeer => match self.request.missing_peer() {
                Some(fix) => Err(RefusalReason::Misconfigured(fix)),
                None => Ok(false),
            },
            ClientAddress::Undisclosed => Ok(false),
            ClientAddress::Malformed => Err(RefusalReason::InvalidKey(MALFORMED_ADDRESS)),
            ClientAddress::UndeclaredProxy => Err(RefusalReason::Misconfigured(UNDECLARED_PROXY)),
            ClientAddress::InOtherHeader => Err(RefusalReason::Misconfigured(OTHER_HEADER)),
        }
    }

    /// Adds the signed-in user, and the handler's argument named `user_id`.
    fn push_user_id(&self, key: &mut PartialKey) -> Result<bool, RefusalReason> {
        let has_source = self.arguments.user_id.is_some() || self.hooks.user_id.is_some();
        let is_signed_in = self.push_signed_in_user(key)?;
        let Some(argument) = &self.arguments.user_id_argument else {
            return (has_source.then_some(is_signed_in))
                .ok_or(RefusalReason::Misconfigured(NO_USER_ID));
        };
        let has_argument = key.push_text(
            FieldTag::UserIdArgument,
            get_bytes(argument)?.unwrap_or_default(),
        );
        if has_argument && has_source && !is_signed_in {
            // The argument may name the request's target, which different callers can share.
            self.push_anonymous_caller(key)?;
        }
        Ok(has_argument || is_signed_in)
    }

    fn push_signed_in_user(&self, key: &mut PartialKey) -> Result<bool, RefusalReason> {
        Ok(match &self.arguments.user_id {
            Some(option) => key.push_text(FieldTag::UserId, get_bytes(option)?.unwrap_or_default()),
            None => self.push_hook(key, FieldTag::UserId, &self.hooks.user_id),
        })
    }

    /// Adds the session, or else the credentials. Returns the offsets of the credentials' fields.
    fn push_anonymous_caller(&self, key: &mut PartialKey) -> Result<Range<usize>, RefusalReason> {
        if self.push_hook(key, FieldTag::Session, &self.hooks.session) {
            return Ok(0..0);
        }
        let start = key.input.len();
        let has_idempotency_key = self.arguments.policy.key.idempotency_key.is_used();
        key.is_secret |= caller::push_caller(
            &mut key.input,
            self.request,
            self.proxies,
            has_idempotency_key,
        )?;
        Ok(start..key.input.len())
    }

    fn push_hook(&self, key: &mut PartialKey, tag: FieldTag, hook: &IdentityHook<R>) -> bool {
        let text = hook.as_ref().and_then(|read| read(self.request));
        key.push_text(tag, text.unwrap_or_default())
    }
}

fn get_missing_reason(part: KeyPart) -> RefusalReason {
    match part {
        KeyPart::IdempotencyKey => RefusalReason::MissingHeader("Idempotency-Key"),
        KeyPart::Header(name) => RefusalReason::MissingHeader(name),
        KeyPart::Ip => RefusalReason::MissingKey("client address"),
        _ => RefusalReason::MissingIdentity,
    }
}
