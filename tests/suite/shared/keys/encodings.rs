//! Compressed bodies. The Brotli and Zstandard samples come from those formats' reference encoders.

use std::io::Write;

use flate2::{Compression, GzBuilder, write::ZlibEncoder};

use crate::server::*;

/// `{"a":1,"b":2}` in Brotli.
pub const BROTLI: &str = "0b06807b2261223a312c2262223a327d03";
/// `{"a":1,"b":2}` in Zstandard.
pub const ZSTD: &str = "28b52ffd200d6900007b2261223a312c2262223a327d";
/// `{"a":1,"b":2}` in gzip, and that in Brotli.
pub const GZIP_THEN_BROTLI: &str =
    "0b10801f8b08000100000002ffab564a54b232d4514a52b232aa050083ce41cf0d00000003";
/// `{"b":2, "a":1}` in Brotli.
const BROTLI_REORDERED: &str = "8b06807b2262223a322c202261223a317d03";
/// `{"b":2, "a":1}` in two Zstandard frames, with a skippable frame between them.
const ZSTD_FRAMES: &str = "28b52ffd20063100007b2262223a32\
    502a4d1802000000abcd\
    28b52ffd24084100002c202261223a317d2ff10027";
/// `{"a":1,"b":3}` in Brotli.
const BROTLI_OTHER: &str = "0b06807b2261223a312c2262223a337d03";
/// `{"a":1,"b":3}` in Zstandard.
const ZSTD_OTHER: &str = "28b52ffd200d6900007b2261223a312c2262223a337d";

pub fn decode_hex(hex: &str) -> Vec<u8> {
    let decode_byte = |index| u8::from_str_radix(&hex[index..index + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(decode_byte).collect()
}

/// `text` in gzip, with `mtime` in its header.
pub fn compress_gzip(text: &str, mtime: u32) -> Vec<u8> {
    let builder = GzBuilder::new().mtime(mtime);
    let mut encoder = builder.write(Vec::new(), Compression::new(mtime % 9));
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn build_request(server: &TestServer, encoding: &str, body: Vec<u8>) -> Request {
    let request = server.from("ann").json(body);
    request.header("content-encoding", encoding)
}

#[actix_web::test]
async fn compressed_body_counts_by_its_content() {
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(br#"{"a":1,"b":2}"#).unwrap();
    let zlib = zlib.finish().unwrap();
    for (encoding, other_body) in [
        ("gzip", compress_gzip(r#"{"a":1,"b":3}"#, 1)),
        ("br", decode_hex(BROTLI_OTHER)),
        ("zstd", decode_hex(ZSTD_OTHER)),
        ("br", decode_hex(&format!("{BROTLI}00"))),
        ("zstd", decode_hex(&format!("{ZSTD}00"))),
        ("compress", br#"{"a":1,"b":2}"#.into()),
    ] {
        for (server, repeat, different) in [
            (TestServer::in_memory(guarded!(expire = 60)), DUPLICATE, RAN),
            (
                TestServer::in_memory(guarded!(mode = replay)),
                REPLAYED,
                "422 key_reused",
            ),
        ] {
            let encoded = |encoding, body| build_request(&server, encoding, body);
            expect! {
                encoded("gzip", compress_gzip(r#"{"a":1,"b":2}"#, 1)) => RAN,
                encoded("gzip", compress_gzip(r#"{"a":1,"b":2}"#, 2)) => repeat,
                encoded("GZIP", compress_gzip(r#"{"b":2, "a":1}"#, 3)).in_chunks(5) => repeat,
                encoded("deflate", zlib.clone()) => repeat,
                encoded("br", decode_hex(BROTLI)) => repeat,
                encoded("br", decode_hex(BROTLI_REORDERED)).in_chunks(3) => repeat,
                encoded("zstd", decode_hex(ZSTD)) => repeat,
                encoded("identity, zstd", decode_hex(ZSTD_FRAMES)) => repeat,
                encoded("gzip, br", decode_hex(GZIP_THEN_BROTLI)) => repeat,
                server.from("ann").json(r#"{"a":1,"b":2}"#) => repeat,
                encoded(encoding, other_body.clone()) => different,
            }
            assert_eq!(server.run_count(), 1 + usize::from(different == RAN));
        }
    }
}

#[actix_web::test]
async fn body_that_decodes_past_max_body_counts_byte_for_byte() {
    // Both bodies of a pair are the JSON value 1, after 2,000 and 2,001 spaces.
    let gzip_pair = [2000, 2001].map(|count| compress_gzip(&(" ".repeat(count) + "1"), 6));
    let brotli_pair = [
        "1bd007f8a540624a11c702818913",
        "1bd107f8a540624a11c702818a13",
    ];
    let zstd_pair = [
        "28b52ffd60d106550000182020310100cbff000b",
        "28b52ffd60d206550000182020310100ccff000b",
    ];
    for (encoding, [shorter, longer]) in [
        ("gzip", gzip_pair),
        ("br", brotli_pair.map(decode_hex)),
        ("zstd", zstd_pair.map(decode_hex)),
    ] {
        for (max_body, expected) in [(2002, DUPLICATE), (2001, RAN)] {
            let guard = builder(Store::memory()).max_body(max_body);
            let server = TestServer::start(guard, guarded!(expire = 60));
            let longer = build_request(&server, encoding, longer.clone());
            expect!(build_request(&server, encoding, shorter.clone()) => RAN);
            assert_eq!(
                longer.send().await.summary(),
                expected,
                "{encoding}, {max_body}"
            );
            expect!(longer => DUPLICATE);
            assert_eq!(server.run_count(), 1 + usize::from(expected == RAN));
        }
        // Two encodings of the same content differ too, since neither is decoded in full.
        let server = TestServer::start(
            builder(Store::memory()).max_body(1000),
            guarded!(expire = 60),
        );
        expect! {
            build_request(&server, encoding, shorter) => RAN,
            build_request(&server, "gzip", compress_gzip(&(" ".repeat(2000) + "1"), 7)) => RAN,
        }
    }
}
