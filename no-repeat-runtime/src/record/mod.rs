//! The values of keys. This is a stored format: see `docs/formats.md`.

mod cipher;
mod decode;
mod encode;
#[cfg(feature = "encryption")]
mod keyring;
pub(crate) mod legacy;
#[cfg(test)]
mod tests;

use std::time::SystemTime;

use bytes::Bytes;

#[cfg(feature = "encryption")]
pub use self::keyring::Keyring;
pub(crate) use self::{cipher::RecordCipher, decode::decode, encode::*};

/// The first byte of every value.
const LAYOUT: u8 = 1;

// The second byte.
const RUNNING: u8 = 0;
const FINISHED: u8 = 1;
const FINISHED_WITHOUT_RESPONSE: u8 = 2;
const WINDOW_CLAIMED: u8 = 3;
const WINDOW_FINISHED: u8 = 4;

const TOKEN_LENGTH: usize = 10;
/// Starts the version tag of every finished record.
const VERSION_TAG: u8 = b'3';
/// The header that marks a replay. In a record it holds the version tag, because every version
/// replaces that header when it replays.
pub(crate) const REPLAYED_HEADER: &str = "idempotent-replayed";

/// A hash by which two requests with one key are compared.
pub(crate) type Fingerprint = [u8; 16];
/// The fingerprint that matches every other.
pub(crate) const NOT_COMPARED: Fingerprint = [0; 16];

/// A decoded value.
#[derive(Debug, PartialEq)]
pub(crate) struct Record {
    pub fingerprint: Fingerprint,
    pub state: RecordState,
    /// The format that wrote a finished record. A claim does not state its format.
    pub version: Option<legacy::FormatVersion>,
}

/// The progress of the call that wrote a value.
#[derive(Debug, PartialEq)]
pub(crate) enum RecordState {
    Running,
    /// A single-write window: the handler has either just started, or finished before its first renewal.
    WindowClaimed,
    WindowFinished,
    Finished(StoredResponse),
    /// The call ran, but its result could not be stored.
    FinishedWithoutResponse,
}

/// A response, or the value of a function or a step as the body of one.
#[derive(Debug, PartialEq)]
pub(crate) struct StoredResponse {
    pub status: u16,
    pub headers: Vec<(Bytes, Bytes)>,
    pub body: Option<Bytes>,
    /// The handler returned an `Err`.
    pub is_error: bool,
    /// When it was recorded, by the recording instance's clock.
    pub recorded_at: Option<SystemTime>,
}

/// Whether two fingerprints may belong to the same request.
pub(crate) fn is_same_request(first: &Fingerprint, second: &Fingerprint) -> bool {
    first == second || *first == NOT_COMPARED || *second == NOT_COMPARED
}
