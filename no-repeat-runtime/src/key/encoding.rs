//! Decodes a body's `Content-Encoding`, with a limit on the decoded size.

use std::io::Read;

use brotli_decompressor::{BrotliDecompressStream, BrotliResult, BrotliState, StandardAlloc};
use bytes::Bytes;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// Each stacked coding may produce `limit` bytes, so this bounds the work for one body.
const MAX_CODING_COUNT: usize = 3;

/// Returns the decoded input. `None` if it is malformed or would exceed the limit.
type Decoder = fn(&[u8], usize) -> Option<Vec<u8>>;

/// Whether [`decode_content`] knows every coding in `content_encoding`.
pub(crate) fn is_decodable(content_encoding: &[u8]) -> bool {
    find_decoders(content_encoding).is_some()
}

/// Undoes the codings that `content_encoding`, the header's value, lists. `None` if a coding is
/// unknown, `body` is malformed, or a decoded stage is larger than `limit` bytes.
pub(crate) fn decode_content(content_encoding: &[u8], body: &Bytes, limit: usize) -> Option<Bytes> {
    let mut decoders = find_decoders(content_encoding)?.into_iter().rev();
    decoders.try_fold(body.clone(), |input, decode| {
        decode(&input, limit).map(Bytes::from)
    })
}

/// The decoder of each coding, in the order in which the sender applied them.
fn find_decoders(content_encoding: &[u8]) -> Option<Vec<Decoder>> {
    let mut decoders: Vec<Decoder> = Vec::new();
    for coding in content_encoding.split(|byte| *byte == b',') {
        match &coding.trim_ascii().to_ascii_lowercase()[..] {
            b"" | b"identity" => {}
            b"gzip" | b"x-gzip" | b"deflate" => decoders.push(decode_deflate),
            b"br" => decoders.push(decode_brotli),
            b"zstd" => decoders.push(decode_zstd),
            _ => return None,
        }
    }
    (decoders.len() <= MAX_CODING_COUNT).then_some(decoders)
}

/// Decodes gzip or zlib, by the magic number.
fn decode_deflate(input: &[u8], limit: usize) -> Option<Vec<u8>> {
    let decoder: Box<dyn Read> = match input {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(input)),
        _ => Box::new(ZlibDecoder::new(input)),
    };
    let mut output = Vec::new();
    let mut decoder = decoder.take((limit as u64).saturating_add(1));
    (decoder.read_to_end(&mut output).ok()? <= limit).then_some(output)
}

fn decode_brotli(input: &[u8], limit: usize) -> Option<Vec<u8>> {
    // The crate's `Read` adapter accepts the large-window extension, whose 1 GiB window would be
    // filled before the first byte is returned. `new_strict` keeps to RFC 7932's 16 MiB.
    let allocator = StandardAlloc::default;
    let mut state = BrotliState::new_strict(allocator(), allocator(), allocator());
    let (mut unread_length, mut input_offset, mut total_length) = (input.len(), 0, 0);
    let (mut output, mut buffer) = (Vec::new(), [0; 8192]);
    loop {
        let (mut free_length, mut written_length) = (buffer.len(), 0);
        let result = BrotliDecompressStream(
            &mut unread_length,
            &mut input_offset,
            input,
            &mut free_length,
            &mut written_length,
            &mut buffer,
            &mut total_length,
            &mut state,
        );
        output.extend_from_slice(&buffer[..written_length]);
        match result {
            _ if output.len() > limit => return None,
            BrotliResult::NeedsMoreOutput => {}
            BrotliResult::ResultSuccess if unread_length == 0 => return Some(output),
            _ => return None,
        }
    }
}

fn decode_zstd(mut input: &[u8], limit: usize) -> Option<Vec<u8>> {
    let mut output = Vec::new();
    while !input.is_empty() {
        // A skippable frame: a magic number, then the length of data that decoders ignore.
        if let [0x50..=0x5f, 0x2a, 0x4d, 0x18, rest @ ..] = input {
            let (length, rest) = rest.split_first_chunk()?;
            input = rest.get(u32::from_le_bytes(*length) as usize..)?;
            continue;
        }
        // `StreamingDecoder` would fill the frame's window, of up to 128 MiB, before it returned.
        let mut decoder = FrameDecoder::new();
        decoder.init(&mut input).ok()?;
        let strategy = BlockDecodingStrategy::UptoBytes((limit - output.len()).saturating_add(1));
        let is_finished = decoder.decode_blocks(&mut input, strategy).ok()?;
        if !is_finished || decoder.can_collect() > limit - output.len() {
            return None;
        }
        decoder.collect_to_writer(&mut output).ok()?;
    }
    Some(output)
}
