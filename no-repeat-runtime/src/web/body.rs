//! Hashes a request's body on its way to the handler.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStream};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{content, grpc, head::Head, settings::HttpSettings};
use crate::{
    key::body::{BodyDigest, BodyHasher, Chunks, Format},
    refusal::RefusalReason,
};

const INCOMPLETE_BODY: RefusalReason =
    RefusalReason::InvalidKey("The request's body is incomplete.");
const CONSUMED_BODY: RefusalReason = RefusalReason::Misconfigured(
    "the body counts, but a middleware has read it and not put it back: restore it (on actix-web with \
     `ServiceRequest::set_payload`), or use an expression in `key`",
);
/// This much of each body does not count toward `max_bodies`, so large bodies cannot starve small ones.
const UNBUDGETED_BYTES: usize = 64 << 10;
/// The task yields after hashing this much, so that the worker's other requests run.
const BYTES_PER_YIELD: usize = 256 << 10;

/// A middleware waits this long for a body that may be an open-ended stream.
pub(super) const STREAM_TIMEOUT: Duration = Duration::from_secs(1);

/// A request's body, where it counts.
pub(crate) enum RequestBody<S: TryStream> {
    Empty,
    /// The request has one, but it did not reach the guard.
    Consumed,
    Hashing(HashedBody<S>),
}

/// Replaces a request's body stream. The guard and the handler's extractor each have a clone.
pub(crate) struct HashedBody<S: TryStream>(Arc<Mutex<BodyState<S>>>);

struct BodyState<S: TryStream> {
    source: S,
    hasher: Option<BodyHasher>,
    /// What the guard has read and the handler has not, and the error that has ended it.
    buffer: Chunks,
    error: Option<S::Error>,
    budget: Option<BudgetShare>,
    max_body: usize,
    declared: u64,
    received: u64,
    bytes_since_yield: usize,
    has_ended: bool,
    is_incomplete: bool,
    /// It has no length and no document format, so it may not end before the response has begun.
    may_be_open_ended: bool,
    /// Its first `max_body` bytes are buffered even if it is declared to be longer.
    allows_truncation: bool,
}

/// One body's part of the application's count of buffered bytes.
struct BudgetShare(Arc<AtomicUsize>, usize);

impl Drop for BudgetShare {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// The result of hashing a body.
pub(super) struct HashedContent {
    pub digest: BodyDigest,
    pub is_empty: bool,
}

impl<S, E> RequestBody<S>
where
    S: Stream<Item = Result<Bytes, E>> + Unpin,
{
    /// Starts hashing `source`. It must come before any extractor that reads the body.
    pub fn new(http: &impl Head, source: Option<S>, max_body: usize) -> Self {
        let length = http.header_lines("content-length").next();
        let declared = length
            .and_then(|it| str::from_utf8(it).ok()?.parse().ok())
            .unwrap_or(0);
        let Some(source) = source else {
            return if declared > 0 || http.has_header("transfer-encoding") {
                Self::Consumed
            } else {
                Self::Empty
            };
        };
        let format = content::detect_format(http);
        Self::Hashing(HashedBody(Arc::new(Mutex::new(BodyState {
            source,
            may_be_open_ended: length.is_none()
                && matches!(format, Format::Opaque)
                && !grpc::is_grpc(http),
            allows_truncation: false,
            hasher: Some(BodyHasher::new(format, max_body)),
            buffer: Chunks::default(),
            error: None,
            budget: None,
            max_body,
            declared,
            received: 0,
            bytes_since_yield: 0,
            has_ended: false,
            is_incomplete: false,
        }))))
    }

    /// The stream to give to the handler's extractors.
    pub fn create_handler_stream(&self) -> Option<HashedBody<S>> {
        match self {
            Self::Hashing(body) => Some(HashedBody(Arc::clone(&body.0))),
            _ => None,
        }
    }

    /// Reads what the extractors have left, and buffers it for the handler. `limit` is for all of it.
    pub(super) async fn digest_whole(
        &self,
        settings: &HttpSettings,
        limit: Duration,
    ) -> Result<HashedContent, RefusalReason> {
        let (hasher, is_empty) = match self {
            Self::Empty => (BodyHasher::new(Format::Opaque, 0), true),
            Self::Consumed => return Err(CONSUMED_BODY),
            Self::Hashing(HashedBody(state)) => {
                let read = async {
                    let next =
                        || poll_fn(|context| state.lock().poll_buffer_chunk(context, settings));
                    while timeout(settings.body_timeout, next())
                        .await
                        .map_err(|_| RefusalReason::BodyTimeout)??
                    {}
                    Ok(())
                };
                if !state.lock().has_ended {
                    Box::pin(timeout(limit, read))
                        .await
                        .map_err(|_| RefusalReason::BodyTimeout)??;
                }
                let mut state = state.lock();
                match state.hasher.take() {
                    // Every such body would look the same, and honest requests would be refused.
                    _ if state.declared > 0 && state.received == 0 && !state.is_incomplete => {
                        return Err(CONSUMED_BODY);
                    }
                    Some(hasher) if !state.is_incomplete => (hasher, state.received == 0),
                    _ => return Err(INCOMPLETE_BODY),
                }
            }
        };
        let digest = hasher.finish();
        Ok(HashedContent { digest, is_empty })
    }

    /// Like [`Self::digest_whole`], but a body above `max_body` counts by its length and its start.
    /// Returns `None` for a stream that is still open after [`STREAM_TIMEOUT`].
    pub(super) async fn digest_prefix(
        &self,
        settings: &HttpSettings,
        limit: Duration,
    ) -> Result<Option<HashedContent>, RefusalReason> {
        let Self::Hashing(HashedBody(state)) = self else {
            return self.digest_whole(settings, limit).await.map(Some);
        };
        let may_be_open_ended = {
            let mut state = state.lock();
            state.allows_truncation = true;
            state.may_be_open_ended
        };
        let limit = if may_be_open_ended {
            STREAM_TIMEOUT
        } else {
            limit
        };
        match self.digest_whole(settings, limit).await {
            Err(RefusalReason::BodyTimeout) if may_be_open_ended => Ok(None),
            Err(RefusalReason::BodyTooLarge(_)) => {
                let mut state = state.lock();
                let (hasher, declared) = (
                    state.hasher.take(),
                    Some(state.declared).filter(|it| *it > 0),
                );
                let digest = hasher
                    .ok_or(INCOMPLETE_BODY)?
                    .finish_truncated(&state.buffer, declared);
                Ok(Some(HashedContent {
                    digest,
                    is_empty: false,
                }))
            }
            result => result.map(Some),
        }
    }

    /// Lets the rest of the body pass with no hashing.
    pub(super) fn stop_hashing(&self) {
        if let Self::Hashing(body) = self {
            body.0.lock().hasher = None;
        }
    }
}

impl<S, E> BodyState<S>
where
    S: Stream<Item = Result<Bytes, E>> + Unpin,
{
    /// Yields once after each [`BYTES_PER_YIELD`].
    fn poll_yield(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.bytes_since_yield < BYTES_PER_YIELD {
            return Poll::Ready(());
        }
        self.bytes_since_yield = 0;
        context.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_source(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, E>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        ready!(self.poll_yield(context));
        let chunk = ready!(self.source.poll_next_unpin(context));
        match (&chunk, &mut self.hasher) {
            (Some(Ok(chunk)), Some(hasher)) => {
                self.received += chunk.len() as u64;
                self.bytes_since_yield += chunk.len();
                hasher.update(chunk);
            }
            (Some(Ok(_)), None) => {}
            (end, _) => (self.has_ended, self.is_incomplete) = (true, end.is_some()),
        }
        Poll::Ready(chunk)
    }

    /// Buffers the next chunk. Returns whether there was one.
    fn poll_buffer_chunk(
        &mut self,
        context: &mut Context<'_>,
        settings: &HttpSettings,
    ) -> Poll<Result<bool, RefusalReason>> {
        let outstanding = match self.allows_truncation {
            true => 0,
            false => self.declared.saturating_sub(self.received),
        };
        if outstanding.saturating_add(self.buffer.len() as u64) > self.max_body as u64 {
            return Poll::Ready(Err(RefusalReason::BodyTooLarge(self.max_body)));
        }
        let chunk = match ready!(self.poll_source(context)) {
            Some(Ok(chunk)) => chunk,
            end => {
                self.error = end.and_then(Result::err);
                return Poll::Ready(Ok(false));
            }
        };
        self.buffer.push(&chunk);
        if self.buffer.len() > UNBUDGETED_BYTES {
            let BudgetShare(total, own) = self
                .budget
                .get_or_insert_with(|| BudgetShare(Arc::clone(&settings.buffered_bytes), 0));
            *own += chunk.len();
            // A body that its handler allows must not fail only because it is alone too large.
            if total.fetch_add(chunk.len(), Relaxed) + chunk.len() > settings.max_bodies.max(*own) {
                return Poll::Ready(Err(RefusalReason::Overloaded));
            }
        }
        Poll::Ready(Ok(true))
    }
}

#[cfg(feature = "axum")]
impl<S: TryStream> HashedBody<S> {
    /// Calls `function` with the original stream.
    pub fn with_source<T>(&self, function: impl FnOnce(&mut S) -> T) -> T {
        function(&mut self.0.lock().source)
    }
}

impl<S, E> Stream for HashedBody<S>
where
    S: Stream<Item = Result<Bytes, E>> + Unpin,
{
    type Item = Result<Bytes, E>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut state = self.0.lock();
        // A multipart extractor would otherwise copy the whole buffer before it parses any of it.
        ready!(state.poll_yield(context));
        if let Some(chunk) = state.buffer.pop() {
            state.bytes_since_yield += chunk.len();
            return Poll::Ready(Some(Ok(chunk)));
        }
        state.budget = None;
        match state.error.take() {
            Some(error) => Poll::Ready(Some(Err(error))),
            None => state.poll_source(context),
        }
    }
}
