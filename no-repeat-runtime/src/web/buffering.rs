//! Buffers a response that inner middleware has turned into a stream, so that `replay` can store it.

use std::future::poll_fn;

use super::{
    body::STREAM_TIMEOUT,
    framework::{Framework, ResponseBody, StreamItem},
    grpc,
    head::Head,
    response::SplitResponse,
};
use crate::{
    key::{body::Chunks, encoding::decode_content, parameters},
    record::StoredResponse,
};

/// The limit on a stored body after decompression.
const MAX_DECODED_LENGTH: usize = 64 << 20;

impl<F: Framework> SplitResponse<F> {
    /// Whether its body is a stream that was probably complete when the handler returned it.
    pub(super) fn may_be_buffered(&self, is_stored: bool) -> bool {
        let ResponseBody::Stream(stream) = &self.body else {
            return false;
        };
        let content_type = self.get_header("content-type").unwrap_or_default();
        let is_finite = F::get_stream_length(stream).is_some()
            || (self.get_header("content-encoding").is_some()
                && !content_type.starts_with(b"text/event-stream"));
        // The status of a gRPC call is in its trailers.
        grpc::is_grpc_content_type(content_type) || (is_stored && is_finite)
    }

    /// Reads the body to its end. One that is longer than `max_length`, slow or broken stays a stream.
    pub(super) async fn buffer_body(self, max_length: usize) -> Self {
        let (parts, mut stream) = match self.body {
            ResponseBody::Stream(stream)
                if F::get_stream_length(&stream).is_none_or(|it| it <= max_length as u64) =>
            {
                (self.parts, stream)
            }
            _ => return self,
        };
        let (length, mut chunks) = (F::get_stream_length(&stream), Chunks::default());
        let read = async {
            while chunks.len() <= max_length {
                match poll_fn(|context| F::poll_stream(&mut stream, context)).await {
                    StreamItem::Data(chunk) => chunks.push(&chunk),
                    end => return Some(end),
                }
            }
            None
        };
        let end = tokio::time::timeout(STREAM_TIMEOUT, read).await;
        let prefix = chunks.into_bytes();
        let body = match end.ok().flatten() {
            Some(StreamItem::End(None)) => ResponseBody::Complete(prefix),
            Some(StreamItem::End(Some(trailers))) => ResponseBody::WithTrailers(prefix, trailers),
            Some(StreamItem::Error(error)) => {
                ResponseBody::Stream(F::resume_stream(prefix, Some(error), stream, length))
            }
            _ => ResponseBody::Stream(F::resume_stream(prefix, None, stream, length)),
        };
        Self { parts, body }
    }
}

/// Decompresses `stored` if `request` does not accept its coding, which the first request did.
pub(super) fn decode_unless_accepted(stored: &mut StoredResponse, request: &impl Head) {
    let coding = (stored.headers.iter()).find(|(name, _)| &name[..] == b"content-encoding");
    if let (Some((_, coding)), Some(body)) = (coding, &stored.body)
        && !accepts_coding(request, coding)
        && let Some(decoded) = decode_content(coding, body, MAX_DECODED_LENGTH)
    {
        stored.body = Some(decoded);
        (stored.headers)
            .retain(|(name, _)| !matches!(&name[..], b"content-encoding" | b"content-length"));
    }
}

fn accepts_coding(request: &impl Head, coding: &[u8]) -> bool {
    let accepted = request.join_header("accept-encoding");
    String::from_utf8_lossy(&accepted).split(',').any(|item| {
        let (name, list) = item.split_once(';').unwrap_or((item, ""));
        let quality = parameters::find_value(list, ';', "q");
        name.trim().as_bytes().eq_ignore_ascii_case(coding)
            && quality.is_none_or(|it| it.parse() != Ok(0.0))
    })
}
