//! The one thread that works while a handler blocks its own: renewals, retries and sweeps.
//!
//! In this crate's unit tests the test's own runtime and clock stand in, so that time can be paused.

use std::{future::pending, io, thread, time::Instant};

use futures_util::FutureExt;
use once_cell::sync::OnceCell;
use tokio::runtime::{Builder, Handle};

/// Starts the thread, unless it runs.
pub(crate) fn start() -> io::Result<&'static Handle> {
    static HANDLE: OnceCell<Handle> = OnceCell::new();
    HANDLE.get_or_try_init(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        thread::Builder::new()
            .name("no-repeat".into())
            .spawn(move || runtime.block_on(pending::<()>()))?;
        Ok(handle)
    })
}

/// The background runtime.
pub(crate) fn get_handle() -> io::Result<Handle> {
    match cfg!(test) {
        true => Handle::try_current().map_err(io::Error::other),
        false => start().cloned(),
    }
}

/// The caller's runtime, or the background one outside any.
pub(crate) fn get_current_handle() -> io::Result<Handle> {
    Handle::try_current().or_else(|_| get_handle())
}

/// Runs `task` in the background. If the thread cannot start, no claim is ever made, so there is
/// nothing to do.
pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(handle) = get_handle() {
        // With every task boxed, a binary has tokio's task code only once.
        handle.spawn(task.boxed());
    }
}

/// The time on the background thread's clock, which an app's paused runtime does not affect.
pub(crate) fn now() -> Instant {
    if cfg!(test) {
        tokio::time::Instant::now().into_std()
    } else {
        Instant::now()
    }
}
