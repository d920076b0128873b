//! Delays the last chunk of a response until the key's epilogue has finished, so that a client with
//! the whole response can send its next request at once.

use std::task::{Context, Poll, ready};

use futures_util::FutureExt;

use crate::engine::Epilogue;

/// The state of one body, whose poll results have the type `C`.
pub(crate) struct LastChunkDelay<C> {
    epilogue: Option<Epilogue>,
    /// The number of bytes still to come, if it is known.
    remaining: Option<u64>,
    last_chunk: Option<C>,
}

impl<C> LastChunkDelay<C> {
    /// For a body of `length` bytes.
    pub fn new(epilogue: Epilogue, length: Option<u64>) -> Self {
        Self {
            epilogue: Some(epilogue),
            remaining: length,
            last_chunk: None,
        }
    }

    /// Returns the next result of `poll_next`. `get_length` gives a result's size, or `None` if it
    /// ends the body.
    pub fn poll_chunk(
        &mut self,
        context: &mut Context<'_>,
        poll_next: impl FnOnce(&mut Context<'_>) -> Poll<C>,
        get_length: impl FnOnce(&C) -> Option<usize>,
    ) -> Poll<C> {
        let chunk = match self.last_chunk.take() {
            Some(last) => last,
            None => {
                let chunk = ready!(poll_next(context));
                self.remaining = match get_length(&chunk) {
                    Some(length) => self.remaining.map(|it| it.saturating_sub(length as u64)),
                    None => Some(0),
                };
                chunk
            }
        };
        if let (Some(0), Some(epilogue)) = (self.remaining, &mut self.epilogue) {
            if epilogue.poll_unpin(context).is_pending() {
                self.last_chunk = Some(chunk);
                return Poll::Pending;
            }
            self.epilogue = None;
        }
        Poll::Ready(chunk)
    }
}
