//! Hashes a multipart body incrementally, independently of its boundary.
//!
//! A *segment* is the bytes between two delimiters: the preamble, a part, or the closing dashes.
//! Each segment's content is hashed once. That hash serves both the canonical digest and the
//! byte-for-byte one, which is used if the body turns out to be malformed.

use blake3::{Hash, Hasher};
use memchr::memmem::{self, Finder};

use super::{canonical::Canonical, parameters, tokens::is_token_field};

/// BLAKE3 is fastest on whole, aligned blocks of this size.
const BLOCK_LENGTH: usize = 64 * 1024;
/// A part's headers must end within this many bytes.
const MAX_HEAD_LENGTH: usize = 16 * 1024;
/// Parts are sorted this many at a time, which bounds the memory that they take.
const BATCH_PART_COUNT: usize = 2048;
/// What comes before the boundary in a delimiter.
const DELIMITER_PREFIX: &str = "\r\n--";
/// RFC 2046's limit.
const MAX_BOUNDARY_LENGTH: usize = 70;

/// Splits the body at its delimiters, and passes the segments to a [`SegmentHasher`].
pub(super) struct MultipartHasher {
    delimiter: Finder<'static>,
    /// Bytes that are not hashed yet. No delimiter starts before `search_offset`.
    pending: Vec<u8>,
    search_offset: usize,
    segments: SegmentHasher,
}

/// The result for a complete body.
pub(super) enum Hashes {
    /// `with_tokens` is set if `hash` leaves out a CSRF or CAPTCHA token.
    Canonical {
        hash: Hash,
        with_tokens: Option<Hash>,
    },
    Malformed(Hash),
}

#[derive(Default)]
struct SegmentHasher {
    /// The current segment's bytes up to its first empty line. `None` until that is searched for.
    head: Option<Vec<u8>>,
    content: Hasher,
    segment_count: usize,
    is_closed: bool,
    is_malformed: bool,
    parts: SortedParts,
    /// `parts` plus the token fields, from the first such field on.
    parts_with_tokens: Option<Box<SortedParts>>,
    exact: Hasher,
}

/// Hashes parts in the order of their field names.
#[derive(Clone, Default)]
struct SortedParts {
    batch: Canonical,
    batch_length: usize,
    hasher: Hasher,
}

/// What a part's headers say.
struct PartHead {
    field_name: String,
    is_token: bool,
    sorted_headers: Vec<u8>,
}

impl MultipartHasher {
    pub fn new(boundary: &str) -> Self {
        let mut segments = SegmentHasher::default();
        let boundary_hash = blake3::hash(boundary.as_bytes());
        segments.exact.update(boundary_hash.as_bytes());
        Self {
            delimiter: Finder::new(&format!("{DELIMITER_PREFIX}{boundary}")).into_owned(),
            // The first delimiter has no line break before it.
            pending: b"\r\n".to_vec(),
            search_offset: 0,
            segments,
        }
    }

    pub fn update(&mut self, chunk: &[u8]) {
        for block in chunk.chunks(BLOCK_LENGTH) {
            self.pending.extend_from_slice(block);
            if self.pending.len() >= self.search_offset + BLOCK_LENGTH {
                self.hash_pending();
            }
        }
    }

    pub fn finish(mut self) -> Hashes {
        self.hash_pending();
        self.segments.end_segment(&self.pending);
        let segments = self.segments;
        if segments.is_malformed || !segments.is_closed {
            return Hashes::Malformed(segments.exact.finalize());
        }
        Hashes::Canonical {
            hash: segments.parts.finish(),
            with_tokens: segments.parts_with_tokens.map(|parts| parts.finish()),
        }
    }

    /// Adds the segments of `prefix`, the start of a body, to `hasher`. Returns how many bytes of
    /// the body are boundaries, if the last segment that was hashed is its last part.
    ///
    /// Each boundary is counted as [`MAX_BOUNDARY_LENGTH`] bytes, so that hashing stops at the same
    /// byte of content whatever the boundary's length.
    pub fn hash_prefix<'a>(
        &self,
        prefix: impl Iterator<Item = &'a [u8]>,
        hasher: &mut Hasher,
    ) -> u64 {
        let prefix = Vec::from_iter([&b"\r\n"[..]].into_iter().chain(prefix)).concat();
        let delimiter_length = self.delimiter.needle().len();
        let max_delimiter_length =
            delimiter_length.max(DELIMITER_PREFIX.len() + MAX_BOUNDARY_LENGTH);
        // The last bytes may be an incomplete delimiter, so they are never within the budget.
        let mut budget = prefix.len().saturating_sub(2 + max_delimiter_length);
        let (mut start, mut segment_count) = (0, 0);
        for end in self.delimiter.find_iter(&prefix).chain([prefix.len()]) {
            let segment = &prefix[start..end.min(start + budget)];
            let head = parse_head(split_head(segment).0);
            if !head.is_some_and(|head| head.is_token) {
                hasher.update(blake3::hash(segment).as_bytes());
            }
            segment_count += 1;
            match budget.checked_sub(end - start + max_delimiter_length) {
                Some(rest) if end < prefix.len() => {
                    (budget, start) = (rest, end + delimiter_length)
                }
                _ => break,
            }
        }
        segment_count * (delimiter_length - DELIMITER_PREFIX.len()) as u64
    }

    /// Hashes the bytes of `pending` that cannot be part of a later delimiter.
    fn hash_pending(&mut self) {
        let delimiter_length = self.delimiter.needle().len();
        let mut consumed = 0;
        while let Some(offset) = self.delimiter.find(&self.pending[self.search_offset..]) {
            let end = self.search_offset + offset;
            self.segments.end_segment(&self.pending[consumed..end]);
            consumed = end + delimiter_length;
            self.search_offset = consumed;
        }
        let searched_length = self.pending.len().saturating_sub(delimiter_length - 1);
        self.search_offset = searched_length.max(consumed);
        if self.search_offset - consumed >= MAX_HEAD_LENGTH {
            let searched = &self.pending[consumed..self.search_offset];
            let content = self.segments.take_head(searched);
            let (blocks, rest) = content.split_at(content.len() / BLOCK_LENGTH * BLOCK_LENGTH);
            self.segments.content.update(blocks);
            consumed = self.search_offset - rest.len();
        }
        self.pending.drain(..consumed);
        self.search_offset -= consumed;
    }
}

impl SegmentHasher {
    /// Stores the head if `bytes` start a segment, and returns the content. In that case `bytes`
    /// must be the whole segment, or at least [`MAX_HEAD_LENGTH`] long.
    fn take_head<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        if self.head.is_some() {
            return bytes;
        }
        let (head, content) = split_head(bytes);
        self.is_closed |= self.segment_count > 0 && is_closing_segment(bytes);
        self.head = Some(head.to_vec());
        content
    }

    fn end_segment(&mut self, last_bytes: &[u8]) {
        let content = self.take_head(last_bytes);
        let content_hash = self.content.update(content).finalize();
        self.content.reset();
        let head = self.head.take().unwrap_or_default();
        self.exact.update(&(head.len() as u64).to_le_bytes());
        self.exact.update(&head).update(content_hash.as_bytes());

        // No handler sees the preamble or the epilogue.
        if self.segment_count > 0 && !self.is_closed {
            match parse_head(&head) {
                Some(head) => self.add_part(&head, &content_hash),
                None => self.is_malformed = true,
            }
        }
        self.segment_count += 1;
    }

    fn add_part(&mut self, head: &PartHead, content_hash: &Hash) {
        let name_hash = blake3::hash(head.field_name.as_bytes());
        let part_hash = Hasher::new()
            .update(&head.sorted_headers)
            .update(content_hash.as_bytes())
            .finalize();
        if !head.is_token {
            self.parts.push(&name_hash, &part_hash);
        } else if self.parts_with_tokens.is_none() {
            self.parts_with_tokens = Some(self.parts.clone().into());
        }
        if let Some(parts) = &mut self.parts_with_tokens {
            parts.push(&name_hash, &part_hash);
        }
    }
}

impl SortedParts {
    fn push(&mut self, name_hash: &Hash, part_hash: &Hash) {
        (self.batch).push_field(name_hash.as_bytes(), part_hash.as_bytes());
        self.batch_length += 1;
        if self.batch_length == BATCH_PART_COUNT {
            self.hash_batch();
        }
    }

    fn hash_batch(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        self.hasher.update(&batch.into_sorted_fields());
        self.batch_length = 0;
    }

    fn finish(mut self) -> Hash {
        self.hash_batch();
        self.hasher.finalize()
    }
}

/// Splits `segment` after its first empty line. The head is empty if there is none.
fn split_head(segment: &[u8]) -> (&[u8], &[u8]) {
    let end = memmem::find(&segment[..segment.len().min(MAX_HEAD_LENGTH)], b"\r\n\r\n");
    segment.split_at(end.map_or(0, |end| end + 4))
}

/// Parses the rest of the delimiter's line and the header lines. `None` if they are malformed.
fn parse_head(head: &[u8]) -> Option<PartHead> {
    let lines = head.split_inclusive(|byte| *byte == b'\n');
    let mut lines = lines.map(<[u8]>::trim_ascii);
    lines.next().filter(|padding| padding.is_empty())?;
    let (mut headers, mut disposition) = (Canonical::default(), "");
    for line in lines.filter(|line| !line.is_empty()) {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        let (name, value) = (name.to_ascii_lowercase(), value[1..].trim_ascii());
        if name == b"content-disposition" {
            disposition = str::from_utf8(value).unwrap_or_default();
        }
        headers.push_field(&name, value);
    }
    let list = disposition.split_once(';').unwrap_or_default().1;
    let find = |name| parameters::find_value(list, ';', name);
    let field_name = find("name").unwrap_or_default().into_owned();
    Some(PartHead {
        is_token: is_token_field(field_name.as_bytes())
            && find("filename").or_else(|| find("filename*")).is_none(),
        field_name,
        sorted_headers: headers.into_sorted_fields(),
    })
}

/// Whether `segment` is the two dashes that make the delimiter before it the last.
fn is_closing_segment(segment: &[u8]) -> bool {
    segment.strip_prefix(b"--").is_some_and(|rest| {
        let rest = rest.iter().take(MAX_HEAD_LENGTH - 2);
        rest.take_while(|byte| **byte != b'\n')
            .all(u8::is_ascii_whitespace)
    })
}
