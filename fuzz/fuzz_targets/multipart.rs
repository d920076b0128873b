//! A multipart body's digest ignores chunking, and if the body is well formed, its boundary.

#![no_main]

use no_repeat_runtime::fuzzing::{hash_multipart, hash_truncated_multipart};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    hash_multipart(input, "b", 7);
    hash_truncated_multipart(input, "b");

    // In the input, 0xff stands for a delimiter, and 0xfe for enough content to fill a hash block.
    let encode_body = |boundary: &str| {
        let (mut body, mut filler_count) = (Vec::new(), 0);
        for byte in input {
            match byte {
                0xff => body.extend(format!("\r\n--{boundary}").bytes()),
                0xfe if filler_count < 2 => {
                    body.resize(body.len() + 65_500, b'x');
                    filler_count += 1;
                }
                _ => body.push(*byte),
            }
        }
        body
    };
    // Boundaries that are derived from the input cannot occur in it.
    let input_hash = std::hash::BuildHasher::hash_one(&FixedState::default(), input);
    let boundaries = [format!("{input_hash:016x}"), format!("----{input_hash:040}")];
    let [short_body, long_body] = boundaries.each_ref().map(|boundary| encode_body(boundary));
    let digest = hash_multipart(&short_body, &boundaries[0], usize::MAX);
    assert_eq!(digest, hash_multipart(&short_body, &boundaries[0], 1000));
    assert_eq!(digest == hash_multipart(&long_body, &boundaries[1], 4096), digest[0] == b'm');

    let max_body = short_body.len() / 2;
    assert_eq!(
        hash_truncated_multipart(&short_body[..max_body], &boundaries[0]),
        hash_truncated_multipart(&long_body[..max_body], &boundaries[1]),
    );
});

type FixedState = std::hash::BuildHasherDefault<std::hash::DefaultHasher>;
