//! Derives the keys of a call's steps from the call's key. This is a stored format.

use crate::key::{FieldTag, HashInput, Key};

/// The length of the hash at the end of every key.
const HASH_LENGTH: usize = 22;

/// What a derived key is for.
#[derive(Clone, Copy)]
enum Purpose {
    Manifest = 1,
    Record = 2,
    IndexEntry = 3,
    SqlRecord = 4,
    Provider = 5,
}

fn hash_fields(purpose: Purpose, fields: &[&[u8]]) -> HashInput {
    let mut input = HashInput::start();
    input.push(FieldTag::Step, [purpose as u8]);
    for field in fields {
        input.push(FieldTag::Value, field);
    }
    input
}

/// A key with the prefix and the group of `call_key`.
fn derive_key(call_key: &str, purpose: Purpose, generation: &[u8], name: &[u8]) -> Key {
    let prefix = call_key.get(..call_key.len().saturating_sub(HASH_LENGTH));
    hash_fields(purpose, &[call_key.as_bytes(), generation, name])
        .key(prefix.unwrap_or_default(), None)
}

/// The key of the manifest.
pub(super) fn derive_manifest_key(call_key: &str) -> Key {
    derive_key(call_key, Purpose::Manifest, &[], &[])
}

/// The key of the record of the step `name`. It contains the manifest's `generation`, so deleting
/// the manifest makes every record unreachable.
pub(super) fn derive_record_key(call_key: &str, generation: &[u8], name: &str) -> Key {
    derive_key(call_key, Purpose::Record, generation, name.as_bytes())
}

/// The key of the index entry at `position`.
pub(super) fn derive_index_key(call_key: &str, generation: &[u8], position: u32) -> Key {
    derive_key(
        call_key,
        Purpose::IndexEntry,
        generation,
        &position.to_be_bytes(),
    )
}

/// The key of the row of the SQL step `name`. It does not depend on the store's data.
pub(super) fn derive_sql_record_key(call_key: &str, name: &str) -> Key {
    derive_key(call_key, Purpose::SqlRecord, &[], name.as_bytes())
}

/// The key that the step `name` passes to its provider.
pub(super) fn derive_provider_key(call_key: &[u8], name: &str) -> String {
    let digest = hash_fields(Purpose::Provider, &[call_key, name.as_bytes()]).digest();
    format!("{:032x}", u128::from_be_bytes(digest))
}
