//! Round trips of each kind of value, and damaged values.

use proptest::{collection::vec, prelude::*};

use super::{legacy::FormatVersion, *};

const FINGERPRINT: Fingerprint = [7; 16];

fn encode_sample() -> Bytes {
    let headers = [("x-name", &b"value"[..])].into_iter();
    encode_response(Some(&FINGERPRINT), 200, headers, Some(b"hello"), false)
}

#[test]
fn record_that_is_truncated_before_its_body_is_rejected() {
    let record = encode_sample();
    for length in 0..=record.len() {
        let is_complete = length >= record.len() - "hello".len();
        assert_eq!(
            decode(&record.slice(..length)).is_some(),
            is_complete,
            "{length}"
        );
    }
}

#[test]
fn record_with_an_invalid_structural_byte_is_rejected() {
    let record = encode_sample();
    let terminator_index = record.len() - "hello".len() - 1;
    // The layout, the state, the body flag, a header's length and the end of the headers.
    for (index, invalid) in [(0, 2), (1, 9), (20, 2), (21, 127), (terminator_index, 100)] {
        let mut damaged = record.to_vec();
        damaged[index] = invalid;
        assert_eq!(decode(&damaged.into()), None, "byte {index}");
    }
}

#[test]
fn claim_keeps_its_fingerprint_in_each_state() {
    for fingerprint in [None, Some(FINGERPRINT)] {
        let [single_write, lease] = [true, false].map(|it| encode_claim(fingerprint.as_ref(), it));
        for (value, expected) in [
            (encode_renewed_claim(&single_write), RecordState::Running),
            (
                encode_finished_window(&single_write),
                RecordState::WindowFinished,
            ),
            (encode_renewed_claim(&lease), RecordState::Running),
            (single_write, RecordState::WindowClaimed),
        ] {
            let record = decode(&value).unwrap();
            assert_eq!(
                (record.fingerprint, record.state),
                (fingerprint.unwrap_or_default(), expected)
            );
        }
    }
}

proptest! {
    #![proptest_config(crate::get_seeded_config())]

    #[test]
    fn response_survives_a_round_trip(
        status in 100..1000u16,
        mut headers in vec(("[ax]-[ab]", "[ -~]{0,200}"), 0..5),
        body in prop::option::of(vec(any::<u8>(), 0..300)),
        is_error: bool,
    ) {
        let lines = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
        let record = decode(&encode_response(Some(&FINGERPRINT), status, lines, body.as_deref(), is_error)).unwrap();
        prop_assert_eq!((record.fingerprint, record.version), (FINGERPRINT, Some(FormatVersion::V3)));
        let RecordState::Finished(decoded) = record.state else { panic!("{:?}", record.state) };
        prop_assert!(decoded.recorded_at.unwrap().elapsed().unwrap().as_secs() < 60);

        headers.sort_by_key(|(name, _)| name.clone());
        let headers = headers.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let expected = StoredResponse { status, headers, body: body.map(Bytes::from), is_error, ..decoded };
        prop_assert_eq!(decoded, expected);
    }
}
