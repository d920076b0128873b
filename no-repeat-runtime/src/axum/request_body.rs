//! Takes an axum request's body apart for hashing, and rebuilds it with its length and trailers.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use axum::{
    BoxError,
    body::{Body, HttpBody},
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::{HeaderMap, request::Parts};
use http_body::{Frame, SizeHint};

use crate::web::{HashedBody, RequestBody};

/// The data frames of a body. Its trailers are kept for [`rebuild_body`].
pub(crate) struct DataFrames {
    body: Body,
    trailers: Option<HeaderMap>,
}

/// Replaces `body` with one that hashes it.
pub(super) fn hash_body(
    parts: &Parts,
    body: &mut Body,
    max_body: usize,
) -> RequestBody<DataFrames> {
    let length = body.size_hint().exact();
    let source = (!body.is_end_stream()).then(|| DataFrames {
        body: std::mem::take(body),
        trailers: None,
    });
    let hashed = RequestBody::new(parts, source, max_body);
    if let Some(chunks) = hashed.create_handler_stream() {
        *body = rebuild_body(chunks, length);
    }
    hashed
}

impl Stream for DataFrames {
    type Item = Result<Bytes, axum::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            match ready!(Pin::new(&mut self.body).poll_frame(context)?).map(Frame::into_data) {
                Some(Ok(data)) => return Poll::Ready(Some(Ok(data))),
                Some(Err(frame)) => self.trailers = frame.into_trailers().ok(),
                None => return Poll::Ready(None),
            }
        }
    }
}

/// The body with these `chunks` and this `length`.
///
/// `Body::from_stream` would lose the length and the trailers, and wrap errors once more than
/// extractors unwrap them. A body above a limit would then get 400 instead of 413.
fn rebuild_body(chunks: HashedBody<DataFrames>, length: Option<u64>) -> Body {
    Body::new(RebuiltBody {
        chunks,
        remaining: length,
    })
}

struct RebuiltBody {
    chunks: HashedBody<DataFrames>,
    remaining: Option<u64>,
}

impl HttpBody for RebuiltBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Some(chunk) = ready!(self.chunks.poll_next_unpin(context)) else {
            let trailers = self.chunks.with_source(|source| source.trailers.take());
            return Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(trailers))));
        };
        if let (Ok(chunk), Some(remaining)) = (&chunk, &mut self.remaining) {
            *remaining = remaining.saturating_sub(chunk.len() as u64);
        }
        Poll::Ready(Some(
            chunk.map(Frame::data).map_err(axum::Error::into_inner),
        ))
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining
            .map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
