//! The record parser does not panic on any stored value.

#![no_main]

libfuzzer_sys::fuzz_target!(|value: &[u8]| no_repeat_runtime::fuzzing::decode_record(value));
