//! What a handler's response means for its key, and what `replay` keeps of it.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{
    framework::{Framework, ResponseBody},
    grpc,
    head::Head,
    hooks::Hooks,
};
use crate::{
    engine::Outcome,
    key_request::KeyRequest,
    policy::{Mode, ResolvedPolicy, Target},
    record::{self, REPLAYED_HEADER, StoredResponse},
};

/// A cookie is for the first response only. The others are hop-by-hop headers.
const UNSTORED_HEADERS: [&str; 10] = [
    "set-cookie",
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// A 402 or 403 with one of these is a challenge. Without, it is a result, such as a declined card.
const CHALLENGE_HEADERS: [&str; 4] = [
    "www-authenticate",
    "payment-required",
    "x-payment-required",
    "accept-payment",
];
/// A record holds each trailer as a header whose name starts with this.
const TRAILER_PREFIX: &str = ":";
const REDACTED_BODY: &[u8] = b"The request has failed.";

/// The target of a `GET`, against which a redirect is compared.
pub(crate) struct RedirectOrigin {
    path: String,
    /// The prefix that a proxy has removed from the path.
    forwarded_prefix: Vec<u8>,
}

impl RedirectOrigin {
    /// `None` if every 307 and 308 for `request` asks for the same request again.
    pub fn new(request: &impl Head, policy: &ResolvedPolicy) -> Option<Self> {
        (request.method() == "GET" && policy.group.is_none()).then(|| Self {
            path: request.path().into_owned(),
            forwarded_prefix: request.join_header("x-forwarded-prefix").into_owned(),
        })
    }

    /// Whether `location` has the same path, and so may lead back to the same key.
    fn is_target_of(&self, location: &[u8]) -> bool {
        let location = String::from_utf8_lossy(location);
        let target = location.split(['?', '#']).next().unwrap_or_default();
        let path = match target.split_once("//") {
            Some((_, rest)) => rest.find('/').map_or("/", |start| &rest[start..]),
            None => target,
        };
        let path: Vec<_> = percent_encoding::percent_decode_str(path).collect();
        let unprefixed = path.strip_prefix(&*self.forwarded_prefix);
        target.is_empty() || [unprefixed, Some(&path[..])].contains(&Some(self.path.as_bytes()))
    }
}

/// A response as its parts and its body.
pub(super) struct SplitResponse<F: Framework> {
    pub parts: F::Parts,
    pub body: ResponseBody<F::Stream>,
}

impl<F: Framework> SplitResponse<F> {
    /// Splits `response`.
    pub fn new(response: F::Response) -> Self {
        let (parts, body) = F::split_response(response);
        Self { parts, body }
    }

    /// The first line of the header `name`.
    pub fn get_header(&self, name: &str) -> Option<&[u8]> {
        F::get_headers(&self.parts)
            .find(|line| line.0 == name)
            .map(|line| line.1)
    }

    fn get_body(&self) -> Option<&[u8]> {
        match &self.body {
            ResponseBody::None => Some(&[]),
            ResponseBody::Complete(bytes) | ResponseBody::WithTrailers(bytes, _) => Some(bytes),
            ResponseBody::Stream(_) => None,
        }
    }

    fn get_trailers(&self) -> Option<&HeaderMap> {
        match &self.body {
            ResponseBody::WithTrailers(_, trailers) => Some(trailers),
            _ => None,
        }
    }

    /// The HTTP status that corresponds to its gRPC status, if it has one.
    fn find_grpc_status(&self) -> Option<u16> {
        let find_trailer = || Some(self.get_trailers()?.get(grpc::STATUS_HEADER)?.as_bytes());
        let code = self.get_header(grpc::STATUS_HEADER).or_else(find_trailer);
        code.map(grpc::to_http_status)
    }

    /// What it means for its key. The outcome has no record yet.
    pub fn classify(
        &self,
        policy: &ResolvedPolicy,
        origin: Option<&RedirectOrigin>,
        hooks: &Hooks<F>,
    ) -> Outcome {
        let (status, is_error) = F::get_status(&self.parts);
        let status = self.find_grpc_status().unwrap_or(status);
        let is_failure = || {
            hooks
                .is_failure
                .as_ref()
                .is_some_and(|hook| hook(&self.parts, self.get_body()))
        };
        Outcome {
            is_failure: status >= 400 || is_error || is_failure(),
            is_resumable: status >= 500,
            requests_retry: self.requests_retry(status, policy, origin),
            is_streaming: self.get_body().is_none(),
            ..Outcome::default()
        }
    }

    /// Whether the client is expected to send the request again under the same key.
    fn requests_retry(
        &self,
        status: u16,
        policy: &ResolvedPolicy,
        origin: Option<&RedirectOrigin>,
    ) -> bool {
        match status {
            // Below a middleware, these come from routing, authentication and extractors.
            400 | 403..=405 | 413 | 415 | 422 if policy.target == Target::Middleware => true,
            307 | 308 => origin
                .is_none_or(|it| it.is_target_of(self.get_header("location").unwrap_or_default())),
            401 | 407 | 417 | 421 | 425 | 426 | 428 => true,
            402 | 403 => {
                let is_x402 = |body| memchr::memmem::find(body, b"\"x402Version\"").is_some();
                CHALLENGE_HEADERS
                    .iter()
                    .any(|name| self.get_header(name).is_some())
                    || self.get_body().is_some_and(is_x402)
            }
            // A window with `on_failure = keep` is meant to block a client after these.
            408 | 429 | 503 => policy.mode == Mode::Replay,
            _ => false,
        }
    }

    /// Adds its record to `outcome`, unless the body is a stream or longer than `max_response`.
    pub fn encode_record(
        &mut self,
        request: &KeyRequest,
        max_response: usize,
        outcome: &mut Outcome,
    ) {
        let body = match (&self.body, self.get_body()) {
            (ResponseBody::None, _) => None,
            (_, Some(bytes)) if bytes.len() <= max_response => Some(bytes),
            _ => return,
        };
        let trailers = self.get_trailers().into_iter().flatten();
        let trailers: Vec<_> = trailers
            .map(|(name, value)| (format!("{TRAILER_PREFIX}{name}"), value))
            .collect();
        let (status, is_error) = F::get_status(&self.parts);
        let connection_lines: Vec<_> = F::get_headers(&self.parts)
            .filter(|line| line.0 == "connection")
            .collect();
        let is_hop_by_hop = |name: &str| {
            let mut names = connection_lines
                .iter()
                .flat_map(|line| line.1.split(|byte| *byte == b','));
            names.any(|it| it.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        };
        let headers = F::get_headers(&self.parts)
            .filter(|(name, _)| !UNSTORED_HEADERS.contains(name) && !is_hop_by_hop(name))
            .chain(
                trailers
                    .iter()
                    .map(|(name, value)| (&**name, value.as_bytes())),
            );
        let fingerprint = request.fingerprint.as_ref();
        let full = record::encode_response(fingerprint, status, headers, body, is_error);

        // Middleware may mask a server error's text by its type, which a replay does not have. So
        // the text is stored only after the first response has sent it.
        if is_error && status >= 500 && body.is_some_and(|body| !body.is_empty()) {
            let headers = [("content-type", &b"text/plain; charset=utf-8"[..])].into_iter();
            outcome.record = Some(record::encode_response(
                fingerprint,
                status,
                headers,
                Some(REDACTED_BODY),
                true,
            ));
            outcome.unredacted_record = Some(full);
            return;
        }
        // The response and its record share one copy of the body.
        if let ResponseBody::Complete(body) = &mut self.body {
            *body = full.slice(full.len() - body.len()..);
        }
        outcome.record = Some(full);
    }

    /// The replay of `stored`. Returns `None` if the record is damaged.
    pub fn from_stored(stored: StoredResponse) -> Option<Self> {
        let status = Some(stored.status).filter(|it| (100..1000).contains(it))?;
        let mut parts = F::create_parts(status, stored.is_error);
        let mut trailers = HeaderMap::new();
        for (name, value) in stored.headers {
            let Some(name) = name.strip_prefix(TRAILER_PREFIX.as_bytes()) else {
                F::append_header(&mut parts, &name, value)?;
                continue;
            };
            // HTTP/1.1 sends only the trailers that are announced.
            F::append_header(&mut parts, b"trailer", Bytes::copy_from_slice(name))?;
            let (name, value) = (
                HeaderName::from_bytes(name),
                HeaderValue::from_maybe_shared(value),
            );
            trailers.try_append(name.ok()?, value.ok()?).ok()?;
        }
        F::append_header(
            &mut parts,
            REPLAYED_HEADER.as_bytes(),
            Bytes::from_static(b"true"),
        )?;
        let body = match stored.body {
            Some(body) if trailers.is_empty() => ResponseBody::Complete(body),
            Some(body) => ResponseBody::WithTrailers(body, trailers),
            None => ResponseBody::None,
        };
        Some(Self { parts, body })
    }
}
