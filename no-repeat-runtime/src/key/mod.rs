//! Canonical encodings and hashing, from which keys and fingerprints are derived. This is a stored
//! format: see `docs/formats.md`.

#[cfg(feature = "_http")]
pub(crate) mod body;
mod canonical;
#[cfg(feature = "_http")]
mod chunks;
#[cfg(feature = "_http")]
pub(crate) mod encoding;
#[cfg(feature = "_http")]
pub(crate) mod form;
pub(crate) mod host;
#[cfg(feature = "_http")]
mod json;
#[cfg(feature = "_http")]
mod multipart;
pub(crate) mod parameters;
pub(crate) mod probe;
#[cfg(all(test, feature = "_http"))]
mod properties;
#[cfg(feature = "_http")]
mod tokens;
pub(crate) mod value;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

/// A key's name in a store.
pub(crate) type Key = std::sync::Arc<str>;

/// The first byte of every hash input. It is 1 in formats 1 to 3.
const HASH_INPUT_VERSION: u8 = 1;

/// The type of a field in the hash input.
#[derive(Clone, Copy)]
pub(crate) enum FieldTag {
    Mode = 1,
    Tenant = 2,
    Group = 3,
    Method = 4,
    Path = 5,
    UserId = 6,
    UserIdArgument = 7,
    Session = 8,
    Address = 9,
    Authorization = 10,
    Cookie = 11,
    Query = 12,
    IdempotencyKey = 13,
    HeaderName = 14,
    HeaderValue = 15,
    Value = 16,
    Body = 17,
    Absent = 18,
    Lock = 19,
    Chain = 20,
    Latest = 21,
    Host = 22,
    Step = 32,
}

/// The fields to hash. Each has a tag and a length, so different lists have different bytes.
#[derive(Clone, PartialEq)]
pub(crate) struct HashInput(Vec<u8>);

impl HashInput {
    /// An input with no fields.
    pub fn start() -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(HASH_INPUT_VERSION);
        Self(bytes)
    }

    /// Adds a field.
    pub fn push(&mut self, tag: FieldTag, bytes: impl AsRef<[u8]>) {
        self.0.push(tag as u8);
        write_length_prefixed(&mut self.0, bytes.as_ref());
    }

    /// Adds a header. Returns whether it has a value.
    pub fn push_header(&mut self, name: &str, value: &[u8]) -> bool {
        self.push(FieldTag::HeaderName, name);
        if !value.is_empty() {
            self.push(FieldTag::HeaderValue, value);
        }
        !value.is_empty()
    }

    /// The number of bytes so far, which is the offset of the next field.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The fields, in the order in which they were added.
    pub fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        let mut rest = &self.0[1..];
        std::iter::from_fn(move || {
            Some(Field {
                offset: self.0.len() - rest.len(),
                tag: *rest.split_off_first()?,
                bytes: read_length_prefixed(&mut rest)?,
            })
        })
    }

    /// Adds a field of another input.
    pub fn push_field(&mut self, field: &Field<'_>) {
        self.0.push(field.tag);
        write_length_prefixed(&mut self.0, field.bytes);
    }

    /// The hash of the fields.
    pub fn digest(&self) -> [u8; 16] {
        let hash = blake3::hash(&self.0);
        std::array::from_fn(|index| hash.as_bytes()[index])
    }

    /// The key in the store.
    pub fn key(&self, prefix: &str, group: Option<&str>) -> Key {
        let mut key = String::with_capacity(64);
        key.push_str(prefix);
        key.extend(group.into_iter().flat_map(|group| [group, ":"]));
        // `{…}` is a hash tag, which would put all these keys on one Cluster node.
        if key.contains('{') {
            key = replace_braces(&key);
        }
        URL_SAFE_NO_PAD.encode_string(self.digest(), &mut key);
        key.into()
    }
}

/// One field of a [`HashInput`].
pub(crate) struct Field<'a> {
    pub offset: usize,
    tag: u8,
    pub bytes: &'a [u8],
}

impl Field<'_> {
    pub fn has_tag(&self, tag: FieldTag) -> bool {
        self.tag == tag as u8
    }
}

fn replace_braces(text: &str) -> String {
    text.replace('{', "(").replace('}', ")")
}

/// Whether `key` has the form of the keys under `prefix`.
pub(crate) fn is_under(key: &str, prefix: &str) -> bool {
    let Some((start, hash)) = key.split_at_checked(key.len().saturating_sub(22)) else {
        return false;
    };
    let has_prefix = start.starts_with(prefix) || start.starts_with(&replace_braces(prefix));
    has_prefix
        && !key.contains('{')
        && URL_SAFE_NO_PAD
            .decode(hash)
            .is_ok_and(|hash| hash.len() == 16)
}

/// The key of the lock called `name`.
pub(crate) fn derive_lock_key(prefix: &str, name: &[u8]) -> Key {
    let mut input = HashInput::start();
    input.push(FieldTag::Lock, name);
    input.key(prefix, None)
}

/// Writes `bytes` after their length in LEB128.
pub(crate) fn write_length_prefixed(out: &mut Vec<u8>, bytes: &[u8]) {
    let mut length = bytes.len();
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
    out.extend_from_slice(bytes);
}

/// Removes and returns what [`write_length_prefixed`] wrote at the front of `input`.
pub(crate) fn read_length_prefixed<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let digits = 1 + input.iter().take(4).position(|byte| *byte < 0x80)?;
    let digits = input.split_off(..digits)?.iter().rev();
    input.split_off(..digits.fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f)))
}
