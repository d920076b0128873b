//! The parsers' entry points for the targets in `fuzz/`. It is compiled only under `--cfg fuzzing`.

use bytes::Bytes;
use encoding_rs::{Encoding, UTF_8};

use crate::key::{
    body::{BodyHasher, Chunks, Digest, Format},
    encoding,
};

/// The digest of a JSON body that arrives in chunks of `chunk_length`.
pub fn hash_json(body: &[u8], chunk_length: usize) -> Digest {
    hash_body(Format::Json, body, chunk_length)
}

/// The digest of a form in `charset` that arrives in chunks of `chunk_length`.
pub fn hash_form(body: &[u8], charset: &str, chunk_length: usize) -> Digest {
    let charset = Encoding::for_label(charset.as_bytes()).unwrap_or(UTF_8);
    hash_body(Format::Form(charset), body, chunk_length)
}

/// The digest of a multipart body that arrives in chunks of `chunk_length`.
pub fn hash_multipart(body: &[u8], boundary: &str, chunk_length: usize) -> Digest {
    let boundary = boundary.into();
    hash_body(Format::Multipart { boundary }, body, chunk_length)
}

/// The digest of a multipart body of unknown length, whose first `max_body` bytes are `prefix`.
pub fn hash_truncated_multipart(prefix: &[u8], boundary: &str) -> Digest {
    let (boundary, mut received) = (boundary.into(), Chunks::default());
    received.push(&Bytes::copy_from_slice(prefix));
    let hasher = BodyHasher::new(Format::Multipart { boundary }, prefix.len());
    hasher.finish_truncated(&received, None).digest
}

/// `body` decoded by `content_encoding`, unless it is malformed or larger than `limit`.
pub fn decode_content(content_encoding: &str, body: &[u8], limit: usize) -> Option<Bytes> {
    encoding::decode_content(
        content_encoding.as_bytes(),
        &Bytes::copy_from_slice(body),
        limit,
    )
}

/// Parses `value` as a stored record.
pub fn decode_record(value: &[u8]) {
    std::hint::black_box(crate::record::decode(&Bytes::copy_from_slice(value)));
}

fn hash_body(format: Format, body: &[u8], chunk_length: usize) -> Digest {
    let mut hasher = BodyHasher::new(format, usize::MAX);
    for chunk in body.chunks(chunk_length) {
        hasher.update(&Bytes::copy_from_slice(chunk));
    }
    hasher.finish().digest
}
