//! A request's method, target and headers, independent of the web framework.

use std::{borrow::Cow, net::IpAddr};

use crate::{key::parameters, refusal::RefusalReason};

const INVALID_KEY: RefusalReason = RefusalReason::InvalidKey(
    "The Idempotency-Key header must have one value, of 1 to 255 printable ASCII characters.",
);

/// A request without its body.
pub(crate) trait Head {
    /// In upper case.
    fn method(&self) -> &str;

    /// The host in the request's URI, where HTTP/2 puts it.
    fn authority(&self) -> Option<&str>;

    /// The whole path, with every escape decoded but `%25`, `%2B` and `%2F`.
    fn path(&self) -> Cow<'_, str>;

    /// The query as it was sent.
    fn query(&self) -> &str;

    /// Every header line. Names are in lower case, and the lines of one name are in order.
    fn all_headers(&self) -> impl Iterator<Item = (&str, &[u8])>;

    /// The address at the other end of the connection.
    fn peer(&self) -> Option<IpAddr>;

    /// If the framework is not configured to report the peer, a message that names the fix.
    fn missing_peer(&self) -> Option<&'static str> {
        None
    }

    /// The non-empty lines of the header `name`.
    fn header_lines<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a [u8]> {
        let lines = self.all_headers().filter(move |line| line.0 == name);
        lines
            .map(|line| line.1.trim_ascii())
            .filter(|line| !line.is_empty())
    }

    /// Whether it has the header `name`, even an empty one.
    fn has_header(&self, name: &str) -> bool {
        self.all_headers().any(|line| line.0 == name)
    }

    /// Whether it has an `Idempotency-Key` that is not blank. A malformed one counts.
    fn has_idempotency_key(&self) -> bool
    where
        Self: Sized,
    {
        !read_idempotency_key(self).is_ok_and(|key| key.trim().is_empty())
    }

    /// The lines of the header `name` as one value, as a proxy would join them.
    fn join_header(&self, name: &str) -> Cow<'_, [u8]> {
        join_lines(self.header_lines(name))
    }

    /// The headers whose names satisfy `predicate`, sorted by name, each with its lines joined.
    /// Those of [`is_common_header`] are never selected.
    fn select_headers(&self, predicate: impl Fn(&str) -> bool) -> Vec<(&str, Cow<'_, [u8]>)> {
        let is_selected = |line: &(&str, &[u8])| !is_common_header(line.0) && predicate(line.0);
        let mut lines: Vec<_> = self.all_headers().filter(is_selected).collect();
        lines.sort_by_key(|line| line.0);
        let headers = lines.chunk_by(|a, b| a.0 == b.0);
        headers
            .map(|lines| (lines[0].0, join_lines(lines.iter().map(|line| line.1))))
            .collect()
    }
}

/// Decodes a raw `path` as [`Head::path`] requires.
pub(crate) fn decode_path(path: &str) -> Cow<'_, str> {
    if !path.contains('%') {
        return path.into();
    }
    // The escapes that are to stay are escaped once more.
    let protect = |path: String, kept| path.replace(&format!("%{kept}"), &format!("%25{kept}"));
    let path = ["25", "2B", "2b", "2F", "2f"]
        .into_iter()
        .fold(path.into(), protect);
    percent_encoding::percent_decode_str(&path)
        .decode_utf8_lossy()
        .into_owned()
        .into()
}

/// The non-empty `lines`, separated by `, `.
fn join_lines<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Cow<'a, [u8]> {
    let mut lines = lines
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty());
    let first = Cow::Borrowed(lines.next().unwrap_or_default());
    lines.fold(first, |mut joined, line| {
        joined.to_mut().extend(b", ".iter().chain(line));
        joined
    })
}

/// Whether most requests carry the header `name`. These skip the search through the word lists.
fn is_common_header(name: &str) -> bool {
    name.starts_with("accept")
        || name.starts_with("sec-")
        || matches!(name, "host" | "connection" | "origin" | "referer")
        || matches!(name, "content-type" | "content-length" | "user-agent")
        || matches!(name, "authorization" | "cookie" | "idempotency-key")
}

/// One copy of a header value that was sent several times and joined with commas: `a,b` for
/// `a,b, a,b`. Any other value is returned whole.
pub(super) fn deduplicate_value(value: &[u8]) -> &[u8] {
    if !value.contains(&b',') {
        return value;
    }
    let members: Vec<_> = value.split(|byte| *byte == b',').collect();
    let is_period = |period: &usize| {
        let mut pairs = members.iter().zip(&members[*period..]);
        members.len().is_multiple_of(*period)
            && pairs.all(|(a, b)| a.trim_ascii() == b.trim_ascii())
    };
    let period = (1..members.len()).find(is_period).unwrap_or(members.len());
    let length: usize = members[..period]
        .iter()
        .map(|member| member.len() + 1)
        .sum();
    value[..length - 1].trim_ascii()
}

/// The `Idempotency-Key` in `value`, without the quotes and parameters of a structured field.
pub(super) fn parse_idempotency_key(value: &[u8]) -> Result<Cow<'_, str>, RefusalReason> {
    let text = str::from_utf8(value).map_err(|_| INVALID_KEY)?;
    let key = match parameters::parse_quoted(text) {
        Some((key, rest)) if rest.is_empty() || rest.trim_start().starts_with(';') => key.into(),
        _ if text.starts_with('"') => return Err(INVALID_KEY),
        _ => Cow::Borrowed(text),
    };
    let is_valid = key.len() <= 255 && key.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    is_valid.then_some(key).ok_or(INVALID_KEY)
}

/// The request's `Idempotency-Key`, which is empty if there is none. Two different keys are an error.
pub(super) fn read_idempotency_key(head: &impl Head) -> Result<Cow<'_, str>, RefusalReason> {
    let mut keys = head
        .header_lines("idempotency-key")
        .map(|line| parse_idempotency_key(deduplicate_value(line)));
    let first = keys.next().transpose()?.unwrap_or_default();
    keys.all(|other| other.as_ref() == Ok(&first))
        .then_some(first)
        .ok_or(INVALID_KEY)
}
