//! A form's digest ignores chunking and a CSRF token, and no other field.

#![no_main]

use no_repeat_runtime::fuzzing::hash_form;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for charset in ["utf-8", "shift_jis"] {
        let hash_with = |suffix: &[u8]| hash_form(&[body, suffix].concat(), charset, usize::MAX);
        assert_eq!(hash_with(b""), hash_form(body, charset, 3));
        let digest = hash_with(b"&");
        assert_eq!(digest == hash_with(b"&_csrf=1"), digest[0] == b'f');
        assert_ne!(digest, hash_with(b"&a=1"));
    }
});
