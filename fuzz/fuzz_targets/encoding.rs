//! The decoders of `Content-Encoding` do not panic, and keep to their limit.

#![no_main]

use no_repeat_runtime::fuzzing::decode_content;

const LIMIT: usize = 100_000;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for content_encoding in ["gzip", "br", "zstd"] {
        let decoded = decode_content(content_encoding, body, LIMIT);
        assert!(decoded.is_none_or(|decoded| decoded.len() <= LIMIT));
    }
});
