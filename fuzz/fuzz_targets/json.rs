//! The JSON parser accepts what serde_json does, and ignores chunking and white space.

#![no_main]

use no_repeat_runtime::fuzzing::hash_json;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let digest = hash_json(body, usize::MAX);
    assert_eq!(digest, hash_json(body, 3));
    let is_canonical = digest[0] == b'j';
    if serde_json::from_slice::<serde_json::Value>(body).is_ok() {
        assert!(is_canonical);
    }
    let padded = [b"\n", body, b" "].concat();
    assert_eq!(digest == hash_json(&padded, usize::MAX), is_canonical);
});
