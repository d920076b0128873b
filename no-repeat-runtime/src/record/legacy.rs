//! Recognizes the records of formats 1 and 2. `web::legacy` derives their keys.

use super::{Fingerprint, Record, is_same_request};
use crate::key::Key;

/// A version of the stored formats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FormatVersion {
    /// Also a record of format 2 with no version tag, whose key was the same in both.
    V1,
    V2,
    V3,
}

/// The key and fingerprint that a `replay` request had in an older format.
#[derive(Clone)]
pub(crate) struct LegacyKey {
    pub key: Key,
    pub fingerprint: Fingerprint,
    pub version: FormatVersion,
}

impl LegacyKey {
    /// Whether `record`, found under `key`, is this request's. A record of a later format belongs
    /// to a different request, which that format distinguishes from this one.
    pub fn matches(&self, key: &Key, record: &Record) -> bool {
        self.key == *key
            && record.version.is_none_or(|version| version <= self.version)
            && is_same_request(&record.fingerprint, &self.fingerprint)
    }
}

/// Decodes the tag at the end of a record with no response.
pub(super) fn decode_version_tag(tag: &[u8]) -> Option<FormatVersion> {
    match tag {
        b"" => Some(FormatVersion::V1),
        b"2" => Some(FormatVersion::V2),
        _ => None,
    }
}

/// Decodes the tag of a response with `status`. Returns its version and whether it was an `Err`,
/// which format 1 did not store.
pub(super) fn decode_response_tag(tag: &[u8], status: u16) -> (FormatVersion, bool) {
    match tag {
        b"2" => (FormatVersion::V2, false),
        b"error" => (FormatVersion::V2, true),
        _ => (FormatVersion::V1, status >= 400),
    }
}
