//! Computes a request body's digest from its chunks.

use blake3::{Hash, Hasher};
use bytes::Bytes;
use encoding_rs::Encoding;

pub(crate) use super::chunks::Chunks;
use super::{
    encoding::decode_content,
    form, json,
    multipart::{self, MultipartHasher},
    tokens::TokenFilter,
};

/// Up to this length, buffering an opaque body is cheaper than starting an incremental hasher.
const MAX_BUFFERED_OPAQUE_LENGTH: usize = 4096;

/// A body's format, as its headers declare it.
pub(crate) enum Format {
    Json,
    Form(&'static Encoding),
    Multipart {
        boundary: String,
    },
    /// `content`, under the codings that `content_encoding` lists.
    Encoded {
        content_encoding: Vec<u8>,
        content: Box<Format>,
    },
    /// Compared byte for byte.
    Opaque,
}

/// A letter that says how the body was read, and the hash.
pub(crate) type Digest = [u8; 33];

/// A body's digest, and on demand the digests that it has without each normalisation.
pub(crate) struct BodyDigest {
    pub digest: Digest,
    /// The body as it was sent, if `digest` is of its decoded content.
    encoded_body: Option<Bytes>,
    /// Set if `digest` leaves out a CSRF or CAPTCHA token.
    unfiltered: Option<Unfiltered>,
}

/// The source of a digest that includes the token fields.
enum Unfiltered {
    Buffered(Format, Bytes),
    Hashed(Digest),
}

impl BodyDigest {
    fn new(letter: u8, hash: Hash) -> Self {
        Self {
            digest: build_digest(letter, hash),
            encoded_body: None,
            unfiltered: None,
        }
    }

    /// Whether the body was decoded or a token left out. If not, all of its digests are equal.
    pub fn is_normalized(&self) -> bool {
        self.encoded_body.is_some() || self.unfiltered.is_some()
    }

    /// The digest with CSRF and CAPTCHA tokens included.
    pub fn hash_with_tokens(&self) -> Digest {
        match &self.unfiltered {
            None => self.digest,
            Some(Unfiltered::Hashed(digest)) => *digest,
            Some(Unfiltered::Buffered(format, body)) => {
                hash_buffered(format, body, &mut TokenFilter::disabled()).digest
            }
        }
    }

    /// The digest with tokens included, and with the `Content-Encoding` not decoded.
    pub fn hash_without_decoding(&self) -> Digest {
        match &self.encoded_body {
            Some(body) => build_digest(b'b', blake3::hash(body)),
            None => self.hash_with_tokens(),
        }
    }
}

/// Hashes a body incrementally. The digest does not depend on the sizes of the chunks.
pub(crate) struct BodyHasher {
    state: HasherState,
    max_body: usize,
}

enum HasherState {
    Buffering(Format, Chunks),
    Multipart(Box<MultipartHasher>),
    Opaque(Box<Hasher>),
}

impl BodyHasher {
    /// JSON, forms and encoded bodies above `max_body` are compared byte for byte.
    pub fn new(format: Format, max_body: usize) -> Self {
        let state = match format {
            Format::Multipart { boundary } => {
                HasherState::Multipart(MultipartHasher::new(&boundary).into())
            }
            _ => HasherState::Buffering(format, Chunks::default()),
        };
        Self { state, max_body }
    }

    /// Adds the next chunk.
    pub fn update(&mut self, chunk: &Bytes) {
        match &mut self.state {
            HasherState::Buffering(format, body) => {
                let limit = match format {
                    Format::Opaque => MAX_BUFFERED_OPAQUE_LENGTH,
                    _ => self.max_body,
                };
                if body.len() + chunk.len() <= limit {
                    return body.push(chunk);
                }
                let mut hasher = Box::new(Hasher::new());
                let buffered = std::mem::take(body).into_bytes();
                hasher.update(&buffered).update(chunk);
                self.state = HasherState::Opaque(hasher);
            }
            HasherState::Multipart(multipart) => multipart.update(chunk),
            HasherState::Opaque(hasher) => {
                hasher.update(chunk);
            }
        }
    }

    /// The digest of the complete body.
    pub fn finish(self) -> BodyDigest {
        match self.state {
            HasherState::Buffering(
                Format::Encoded {
                    content_encoding,
                    content,
                },
                body,
            ) => {
                let body = body.into_bytes();
                let Some(decoded) = decode_content(&content_encoding, &body, self.max_body) else {
                    return BodyDigest::new(b'b', blake3::hash(&body));
                };
                let mut hasher = Self::new(*content, self.max_body);
                hasher.update(&decoded);
                BodyDigest {
                    encoded_body: Some(body),
                    ..hasher.finish()
                }
            }
            HasherState::Buffering(format, body) => {
                let (body, mut filter) = (body.into_bytes(), TokenFilter::enabled());
                let mut digest = hash_buffered(&format, &body, &mut filter);
                if filter.has_dropped {
                    digest.unfiltered = Some(Unfiltered::Buffered(format, body));
                }
                digest
            }
            HasherState::Multipart(multipart) => match multipart.finish() {
                multipart::Hashes::Malformed(hash) => BodyDigest::new(b'x', hash),
                multipart::Hashes::Canonical { hash, with_tokens } => BodyDigest {
                    unfiltered: with_tokens
                        .map(|hash| Unfiltered::Hashed(build_digest(b'm', hash))),
                    ..BodyDigest::new(b'm', hash)
                },
            },
            HasherState::Opaque(hasher) => BodyDigest::new(b'b', hasher.finalize()),
        }
    }

    /// The digest of a body above `max_body` that is not read to its end: of `declared_length`, its
    /// `Content-Length` if it has one, and its first `max_body` bytes.
    ///
    /// `received` must start at the body's first byte, and hold at least `max_body` bytes. What was
    /// passed to [`Self::update`] makes no difference.
    pub fn finish_truncated(self, received: &Chunks, declared_length: Option<u64>) -> BodyDigest {
        let (prefix, mut hasher) = (received.iter_prefix(self.max_body), Hasher::new());
        let boundary_length = match self.state {
            HasherState::Multipart(multipart) => multipart.hash_prefix(prefix, &mut hasher),
            _ => {
                for chunk in prefix {
                    hasher.update(chunk);
                }
                0
            }
        };
        let length = declared_length.map_or(0, |length| length.wrapping_sub(boundary_length));
        BodyDigest::new(b't', hasher.update(&length.to_le_bytes()).finalize())
    }
}

fn build_digest(letter: u8, hash: Hash) -> Digest {
    let mut digest = [letter; 33];
    digest[1..].copy_from_slice(hash.as_bytes());
    digest
}

/// Hashes the canonical encoding of `body`, or its bytes if it is not valid in `format`.
fn hash_buffered(format: &Format, body: &[u8], filter: &mut TokenFilter) -> BodyDigest {
    let canonical = match format {
        // An empty body is the same under any content type, or none.
        _ if body.is_empty() => None,
        Format::Json => json::canonicalize(body, filter).map(|json| (b'j', json)),
        Format::Form(charset) => form::canonicalize(body, charset, filter).map(|form| (b'f', form)),
        _ => None,
    };
    match canonical {
        Some((letter, canonical)) => BodyDigest::new(letter, blake3::hash(&canonical)),
        None => BodyDigest::new(b'b', blake3::hash(body)),
    }
}
