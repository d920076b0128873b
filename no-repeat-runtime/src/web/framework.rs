//! What a web framework's adapter translates.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;

use super::head::Head;
use crate::engine::Epilogue;

/// A web framework's types, and the conversions of its responses.
pub(crate) trait Framework: Sized + 'static {
    /// The request without its body, as the application's closures see it.
    type Request: Head;
    type Response;
    /// A response without its body.
    type Parts;
    /// A body that is still to be produced.
    type Stream;
    /// The error of such a body.
    type StreamError;

    /// Splits `response`. A body that is already in memory is returned as `Complete`.
    fn split_response(response: Self::Response) -> (Self::Parts, ResponseBody<Self::Stream>);

    /// Builds a response whose last byte is sent after `epilogue`.
    fn join_response(
        parts: Self::Parts,
        body: ResponseBody<Self::Stream>,
        epilogue: Option<Epilogue>,
    ) -> Self::Response;

    /// The length of `stream`, if it is known.
    fn get_stream_length(stream: &Self::Stream) -> Option<u64>;

    /// Polls `stream` for its next item.
    fn poll_stream(
        stream: &mut Self::Stream,
        context: &mut Context<'_>,
    ) -> Poll<StreamItem<Self::StreamError>>;

    /// The stream of `prefix`, then `error` or else `rest`, whose total is `length`.
    fn resume_stream(
        prefix: Bytes,
        error: Option<Self::StreamError>,
        rest: Self::Stream,
        length: Option<u64>,
    ) -> Self::Stream;

    /// Parts with no headers. With `is_error`, middleware sees them as the response of an `Err`.
    fn create_parts(status: u16, is_error: bool) -> Self::Parts;

    /// Appends a header line. Returns `None` if it is malformed.
    fn append_header(parts: &mut Self::Parts, name: &[u8], value: Bytes) -> Option<()>;

    /// The status, and whether the handler returned an `Err`.
    fn get_status(parts: &Self::Parts) -> (u16, bool);

    /// Every header line, with its name in lower case.
    fn get_headers(parts: &Self::Parts) -> impl Iterator<Item = (&str, &[u8])>;
}

/// A response's body.
pub(crate) enum ResponseBody<S> {
    /// Unlike an empty body, it has no `Content-Length`.
    None,
    Complete(Bytes),
    /// A complete body, followed by trailers.
    WithTrailers(Bytes, HeaderMap),
    Stream(S),
}

/// What a streaming body yields.
pub(crate) enum StreamItem<E> {
    Data(Bytes),
    /// The end, with the trailers if there are any.
    End(Option<HeaderMap>),
    Error(E),
}
