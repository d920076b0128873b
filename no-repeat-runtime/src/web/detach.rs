//! Finishes a request in a task of its own after its client has disconnected.
//!
//! A framework drops a handler when the connection is reset, which a browser's second click does.
//! The first request would then be cancelled, the second refused, and the order lost.

use std::{
    panic::AssertUnwindSafe,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::FutureExt;
use once_cell::sync::OnceCell;
use tracing::Instrument;

/// Shared by every [`DetachOnDrop`] of one request.
#[derive(Clone, Default)]
pub(crate) struct DetachHandle(Arc<DetachState>);

#[derive(Default)]
struct DetachState {
    /// The handler's name and its time limit, once the request must run to its end.
    armed: OnceCell<(&'static str, Duration)>,
    /// The limit has passed, so an inner `DetachOnDrop` must not spawn another task.
    is_cancelled: AtomicBool,
}

impl DetachHandle {
    /// From now on `handler` continues after a disconnect, for at most `limit`.
    pub fn arm(&self, handler: &'static str, limit: Duration) {
        let _ = self.0.armed.set((handler, limit));
    }
}

/// A future that runs in its request's task. If it is dropped while it is armed and unfinished, it
/// is passed to `spawn`.
pub(crate) struct DetachOnDrop<F: Future + ?Sized> {
    future: Option<Pin<Box<F>>>,
    handle: DetachHandle,
    spawn: fn(DetachedRequest<F>),
}

/// A request whose client has disconnected.
pub(crate) struct DetachedRequest<F: ?Sized> {
    future: Pin<Box<F>>,
    handler: &'static str,
    limit: Duration,
    handle: DetachHandle,
}

impl<F: Future + ?Sized> DetachOnDrop<F> {
    /// Wraps `future`.
    pub fn new(future: Pin<Box<F>>, handle: DetachHandle, spawn: fn(DetachedRequest<F>)) -> Self {
        Self {
            future: Some(future),
            handle,
            spawn,
        }
    }
}

impl<F: Future + ?Sized> Future for DetachOnDrop<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // It is moved out during the poll, so that a future that panics is dropped, not detached.
        let Some(mut future) = self.future.take() else {
            return Poll::Pending;
        };
        let poll = future.as_mut().poll(context);
        if poll.is_pending() {
            self.future = Some(future);
        }
        poll
    }
}

impl<F: Future + ?Sized> Drop for DetachOnDrop<F> {
    fn drop(&mut self) {
        if let (Some(future), Some(&(handler, limit))) =
            (self.future.take(), self.handle.0.armed.get())
            && !self.handle.0.is_cancelled.load(Relaxed)
        {
            let (spawn, handle) = (self.spawn, self.handle.clone());
            let request = DetachedRequest {
                future,
                handler,
                limit,
                handle,
            };
            // tokio panics if a test drops the future outside the framework's runtime.
            let _ = std::panic::catch_unwind(AssertUnwindSafe(|| spawn(request)));
        }
    }
}

impl<F: Future + ?Sized> DetachedRequest<F> {
    /// Runs it to its end or its limit. `advice` is logged if it panics.
    pub fn run(self, advice: &'static str) -> impl Future<Output = ()> {
        let Self {
            future,
            handler,
            limit,
            handle,
        } = self;
        let task = async move {
            let mut future = AssertUnwindSafe(future).catch_unwind();
            match tokio::time::timeout(limit, &mut future).await {
                Ok(Ok(_)) => {}
                Ok(Err(_)) => tracing::error!(
                    target: "no_repeat", handler,
                    "a handler panicked after its client disconnected. If it needs a middleware's \
                     task-local values, {advice}"
                ),
                Err(_) => {
                    handle.0.is_cancelled.store(true, Relaxed);
                    tracing::warn!(target: "no_repeat", handler, "a handler whose client has disconnected was cancelled at max_hold")
                }
            }
        };
        task.in_current_span()
    }
}
