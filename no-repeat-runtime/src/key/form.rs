//! The canonical encoding of a query string or a URL-encoded form.

use encoding_rs::{Encoding, UTF_8};
use percent_encoding::percent_decode;

use super::{canonical::Canonical, tokens::TokenFilter};

/// The fields of `query`, decoded and sorted by name, without CSRF and CAPTCHA tokens.
pub(crate) fn canonicalize_query(query: &str) -> Vec<u8> {
    canonicalize(query.as_bytes(), UTF_8, &mut TokenFilter::enabled()).unwrap_or_default()
}

/// The same as [`canonicalize_query`], with the tokens.
pub(crate) fn canonicalize_query_with_tokens(query: &str) -> Vec<u8> {
    canonicalize(query.as_bytes(), UTF_8, &mut TokenFilter::disabled()).unwrap_or_default()
}

/// The fields of `text`, decoded and sorted by name. `None` if there are too many, or if they are
/// not valid in `charset`.
pub(super) fn canonicalize(
    text: &[u8],
    charset: &'static Encoding,
    filter: &mut TokenFilter,
) -> Option<Vec<u8>> {
    if text.is_empty() {
        return Some(Vec::new());
    }
    let mut fields = Canonical::with_capacity(text.len() + text.len() / 8);
    let (mut name_buffer, mut value_buffer) = (Vec::new(), Vec::new());
    let mut start = 0;
    for end in memchr::memchr_iter(b'&', text).chain([text.len()]) {
        let field = &text[std::mem::replace(&mut start, end + 1)..end];
        if !field.is_empty() {
            let mut halves = field.splitn(2, |byte| *byte == b'=');
            let name = decode_component(halves.next()?, charset, &mut name_buffer)?;
            if !filter.drop_field(name) {
                let value = halves.next().unwrap_or_default();
                fields.push_field(name, decode_component(value, charset, &mut value_buffer)?);
            }
        }
        if fields.has_too_many_members() {
            return None;
        }
    }
    Some(fields.into_sorted_fields())
}

/// Decodes a name or a value. UTF-8 is not validated: a client may use another charset without
/// declaring it, and lossy decoding would make its different values equal.
fn decode_component<'a>(
    encoded: &'a [u8],
    charset: &'static Encoding,
    buffer: &'a mut Vec<u8>,
) -> Option<&'a [u8]> {
    if charset == UTF_8 && memchr::memchr2(b'%', b'+', encoded).is_none() {
        return Some(encoded);
    }
    buffer.clear();
    for word in encoded.split(|byte| *byte == b'+') {
        buffer.extend(percent_decode(word));
        buffer.push(b' ');
    }
    buffer.pop();
    if charset != UTF_8 {
        let text = charset.decode_without_bom_handling_and_without_replacement(buffer)?;
        *buffer = text.into_owned().into_bytes();
    }
    Some(buffer)
}
