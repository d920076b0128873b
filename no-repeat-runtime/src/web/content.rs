//! The headers that describe a request's body: its format, and the context that gives it its meaning.
//!
//! The lists are part of the key format.

use encoding_rs::{Encoding, UTF_8};

use super::{
    head::{Head, deduplicate_value},
    names::is_tenant_header,
};
use crate::key::{HashInput, body::Format, encoding::is_decodable, parameters};

const FORM_TYPE: &str = "application/x-www-form-urlencoded";
/// The letter of the body's digest already tells these apart, so they add no field.
const DEFAULT_TYPES: [&str; 5] = [
    "",
    "application/json",
    FORM_TYPE,
    "multipart/form-data",
    "text/plain",
];
/// A header whose name contains one of these changes what the request does.
const SEMANTIC_WORDS: [&str; 7] = [
    "range",
    "offset",
    "upload",
    "chunk",
    "filename",
    "file-name",
    "-method",
];

/// The format in which the body is to be hashed.
pub(super) fn detect_format(head: &impl Head) -> Format {
    let (essence, list) = read_media_type(head);
    let find_parameter = |name| parameters::find_value(list, ';', name);
    let format = if essence.ends_with("/json") || essence.ends_with("+json") {
        Format::Json
    } else if essence == FORM_TYPE {
        let charset = find_parameter("charset").map_or(Some(UTF_8), |label| {
            Encoding::for_label_no_replacement(label.as_bytes())
        });
        charset.map_or(Format::Opaque, Format::Form)
    } else if essence.starts_with("multipart/")
        && let Some(boundary) = find_parameter("boundary")
    {
        Format::Multipart {
            boundary: boundary.into(),
        }
    } else {
        Format::Opaque
    };
    match read_content_encoding(head) {
        content_encoding if content_encoding.is_empty() => format,
        content_encoding if is_decodable(&content_encoding) => Format::Encoded {
            content_encoding,
            content: format.into(),
        },
        _ => Format::Opaque,
    }
}

/// Adds the headers that count wherever the body does. An empty body is the same under any media
/// type or encoding, so those are added only with `has_body`.
pub(super) fn push_body_context(input: &mut HashInput, head: &impl Head, has_body: bool) {
    if has_body {
        push_content_headers(input, head, is_decodable);
    }
    push_headers(input, head, |name| {
        is_semantic_header(name) || is_tenant_header(name)
    });
}

/// Adds `Content-Type` unless it is a default one, and `Content-Encoding` unless `is_decoded`.
pub(super) fn push_content_headers(
    input: &mut HashInput,
    head: &impl Head,
    is_decoded: fn(&[u8]) -> bool,
) {
    let (essence, list) = read_media_type(head);
    let is_charset_ignored = essence == FORM_TYPE || essence.ends_with("json");
    let format_parameter = |name: &str, value: &str| match &*name.to_ascii_lowercase() {
        "boundary" => None,
        "charset" => Encoding::for_label(value.as_bytes())
            .filter(|charset| *charset != UTF_8 && !is_charset_ignored)
            .map(|charset| format!(";charset={}", charset.name())),
        name => Some(format!(";{name}={value}")),
    };
    let mut type_parameters: Vec<_> = parameters::parse_list(list, ';')
        .filter_map(|(name, value)| format_parameter(name, &value))
        .collect();
    type_parameters.sort();
    if !DEFAULT_TYPES.contains(&&*essence) || !type_parameters.is_empty() {
        input.push_header(
            "content-type",
            (essence + &type_parameters.concat()).as_bytes(),
        );
    }
    let content_encoding = read_content_encoding(head);
    if !content_encoding.is_empty() && !is_decoded(&content_encoding) {
        input.push_header("content-encoding", &content_encoding);
    }
}

/// Adds the headers whose names satisfy `predicate`.
pub(super) fn push_headers(
    input: &mut HashInput,
    head: &impl Head,
    predicate: impl Fn(&str) -> bool,
) {
    for (name, value) in head.select_headers(predicate) {
        input.push_header(name, deduplicate_value(&value));
    }
}

/// Whether the header `name` changes what a request with the same body does.
#[rustfmt::skip]
pub(super) fn is_semantic_header(name: &str) -> bool {
    let has_word = SEMANTIC_WORDS.iter().any(|word| name.contains(word));
    (has_word && !name.starts_with("access-control-")) || matches!(name,
        "if-match" | "if-none-match" | "if-unmodified-since" | "content-disposition" | "content-language"
        | "content-location" | "destination" | "overwrite" | "depth" | "slug" | "soapaction"
        | "x-amz-target" | "x-amz-copy-source" | "ce-type" | "ce-source" | "ce-id"
    )
}

/// `Content-Encoding` in lower case. It is empty for `identity`.
pub(super) fn read_content_encoding(head: &impl Head) -> Vec<u8> {
    let mut content_encoding = head.join_header("content-encoding").to_ascii_lowercase();
    if content_encoding == b"identity" {
        content_encoding.clear();
    }
    content_encoding
}

/// The media type's `type/subtype` in lower case, and its list of parameters.
fn read_media_type(head: &impl Head) -> (String, &str) {
    let line = head.header_lines("content-type").next().unwrap_or_default();
    let line = str::from_utf8(deduplicate_value(line)).unwrap_or_default();
    let (essence, list) = line.split_once(';').unwrap_or((line, ""));
    (essence.trim().to_ascii_lowercase(), list)
}
