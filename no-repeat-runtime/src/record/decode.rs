//! Reads a key's value.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;

use super::{legacy::FormatVersion, *};
use crate::key::read_length_prefixed;

/// Decodes `value`. Returns `None` if it is damaged, encrypted, or from a later version.
pub(crate) fn decode(value: &Bytes) -> Option<Record> {
    let (&[LAYOUT, state], rest) = value.split_first_chunk()? else {
        return None;
    };
    if let FINISHED | FINISHED_WITHOUT_RESPONSE = state {
        let (&fingerprint, rest) = rest.split_first_chunk()?;
        let (state, version) = match (state, rest) {
            (FINISHED, _) => decode_response(value, rest)?,
            (_, [VERSION_TAG]) => (RecordState::FinishedWithoutResponse, FormatVersion::V3),
            (_, tag) => (
                RecordState::FinishedWithoutResponse,
                legacy::decode_version_tag(tag)?,
            ),
        };
        return Some(Record {
            fingerprint,
            state,
            version: Some(version),
        });
    }
    let rest = rest.get(TOKEN_LENGTH..)?;
    let (&fingerprint, rest) = rest.split_first_chunk().unwrap_or((&NOT_COMPARED, rest));
    let state = match (state, rest) {
        (RUNNING, []) | (WINDOW_CLAIMED, [RUNNING]) => RecordState::Running,
        (WINDOW_CLAIMED, []) => RecordState::WindowClaimed,
        (WINDOW_FINISHED, []) => RecordState::WindowFinished,
        _ => return None,
    };
    Some(Record {
        fingerprint,
        state,
        version: None,
    })
}

/// Decodes the response that starts at `encoded`, which is a slice of `record`.
fn decode_response(record: &Bytes, encoded: &[u8]) -> Option<(RecordState, FormatVersion)> {
    let (&[high, low, has_body], mut rest) = encoded.split_first_chunk()?;
    let (status, mut headers, mut tag) = (u16::from_be_bytes([high, low]), Vec::new(), &[][..]);
    while let name @ [_, ..] = read_length_prefixed(&mut rest)? {
        let value = read_length_prefixed(&mut rest)?;
        match name == REPLAYED_HEADER.as_bytes() {
            true => tag = value,
            false => headers.push((record.slice_ref(name), record.slice_ref(value))),
        }
    }
    let body = match (has_body, rest) {
        (0, []) => None,
        (1, _) => Some(record.slice_ref(rest)),
        _ => return None,
    };
    let (version, is_error, recorded_at) = match <[u8; 8]>::try_from(tag) {
        Ok(tag @ [VERSION_TAG, is_error, ..]) => {
            let milliseconds = u64::from_be_bytes(tag) & (u64::MAX >> 16);
            let recorded_at = UNIX_EPOCH.checked_add(Duration::from_millis(milliseconds));
            (FormatVersion::V3, is_error == 1, recorded_at)
        }
        _ => {
            let (version, is_error) = legacy::decode_response_tag(tag, status);
            (version, is_error, None)
        }
    };
    let response = StoredResponse {
        status,
        headers,
        body,
        is_error,
        recorded_at,
    };
    Some((RecordState::Finished(response), version))
}
