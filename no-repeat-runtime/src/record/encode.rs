//! Writes each kind of value.

use std::{
    cell::Cell,
    hash::{BuildHasher, RandomState},
    time::UNIX_EPOCH,
};

use bytes::Bytes;

use super::*;
use crate::key::write_length_prefixed;

/// The status in the record of a plain value.
const VALUE_STATUS: u16 = 200;

/// A claim: a unique token, and the fingerprint if there is one. `is_single_write` says that no
/// write follows if the handler finishes before its first renewal.
pub(crate) fn encode_claim(fingerprint: Option<&Fingerprint>, is_single_write: bool) -> Bytes {
    let header = [
        LAYOUT,
        if is_single_write {
            WINDOW_CLAIMED
        } else {
            RUNNING
        },
    ];
    let fingerprint = fingerprint.map_or(&[][..], |bytes| bytes);
    [&header[..], &generate_token(), fingerprint]
        .concat()
        .into()
}

/// The value that a renewal writes over `claim`. It starts with `claim`.
pub(crate) fn encode_renewed_claim(claim: &Bytes) -> Bytes {
    match claim[..] {
        [_, WINDOW_CLAIMED, ..] => [claim, &[RUNNING][..]].concat().into(),
        _ => claim.clone(),
    }
}

/// The value that replaces `claim` when its window's handler has finished.
pub(crate) fn encode_finished_window(claim: &[u8]) -> Bytes {
    [
        &[LAYOUT, WINDOW_FINISHED],
        claim.get(2..).unwrap_or_default(),
    ]
    .concat()
    .into()
}

/// The record of a call whose result could not be stored.
pub(crate) fn encode_without_response(fingerprint: Option<&Fingerprint>) -> Bytes {
    let header = [LAYOUT, FINISHED_WITHOUT_RESPONSE];
    [
        &header[..],
        fingerprint.unwrap_or(&NOT_COMPARED),
        &[VERSION_TAG],
    ]
    .concat()
    .into()
}

/// The record of a function's or a step's serialized `value`.
pub(crate) fn encode_value(fingerprint: Option<&Fingerprint>, value: &[u8]) -> Bytes {
    encode_response(
        fingerprint,
        VALUE_STATUS,
        std::iter::empty(),
        Some(value),
        false,
    )
}

/// The record of a response. It ends with `body`.
pub(crate) fn encode_response<'a>(
    fingerprint: Option<&Fingerprint>,
    status: u16,
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    body: Option<&[u8]>,
    is_error: bool,
) -> Bytes {
    let milliseconds = UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_millis() as u64);
    let mut tag = milliseconds.to_be_bytes();
    tag[..2].copy_from_slice(&[VERSION_TAG, is_error.into()]);
    let mut headers: Vec<_> = headers
        .filter(|(name, _)| *name != REPLAYED_HEADER)
        .collect();
    headers.sort_by_key(|(name, _)| *name);

    let header_lengths = headers
        .iter()
        .map(|(name, value)| name.len() + value.len() + 4);
    let mut record =
        Vec::with_capacity(52 + header_lengths.sum::<usize>() + body.map_or(0, <[u8]>::len));
    record.extend([LAYOUT, FINISHED]);
    record.extend(fingerprint.unwrap_or(&NOT_COMPARED));
    record.extend(status.to_be_bytes());
    record.push(body.is_some().into());
    let mut write_header = |name: &str, value: &[u8]| {
        write_length_prefixed(&mut record, name.as_bytes());
        write_length_prefixed(&mut record, value);
    };
    write_header(REPLAYED_HEADER, &tag);
    for (name, value) in headers {
        write_header(name, value);
    }
    record.push(0);
    record.extend_from_slice(body.unwrap_or_default());
    record.into()
}

/// Returns a unique token. Each thread counts up from a random start: tokens need not be secret.
pub(crate) fn generate_token() -> [u8; TOKEN_LENGTH] {
    thread_local! {
        static NEXT: Cell<u128> = {
            let seed = RandomState::new();
            Cell::new(u128::from(seed.hash_one(0)) << 64 | u128::from(seed.hash_one(1)))
        };
    }
    let [token @ .., _, _, _, _, _, _] = NEXT.replace(NEXT.get().wrapping_add(1)).to_le_bytes();
    token
}
