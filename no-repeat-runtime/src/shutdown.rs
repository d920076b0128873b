//! Delays a server's shutdown until the guarded calls have finished.
//!
//! A graceful shutdown waits only for connections. A handler whose client has disconnected has none,
//! and would be cancelled with its key still held.

use std::sync::{Arc, Weak};

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::engine::Engine;

/// Every guard of this process, because a signal applies to all of them.
static ENGINES: Mutex<Vec<Weak<Engine>>> = Mutex::new(Vec::new());

/// Includes `engine` in the process's shutdown.
pub(crate) fn register_engine(engine: &Arc<Engine>) {
    let mut engines = ENGINES.lock();
    engines.retain(|engine| engine.strong_count() > 0);
    engines.push(Arc::downgrade(engine));
}

/// See `NoRepeat::shutdown_signal`.
pub(crate) async fn drain_after_signal() {
    wait_for_signal().await;
    let engines: Vec<_> = ENGINES.lock().iter().filter_map(Weak::upgrade).collect();
    for engine in &engines {
        engine.active_calls.close();
    }
    tracing::info!(target: "no_repeat", "stopping, once the guarded calls have finished");
    let drain_all = async {
        join_all(engines.iter().map(|engine| engine.drain())).await;
        // A call of one guard may have made calls on another after that one had drained.
        join_all(engines.iter().map(|engine| engine.leases.drain())).await;
    };
    tokio::select! {
        () = drain_all => {}
        Ok(()) = tokio::signal::ctrl_c() => {}
    }
}

/// Waits for Ctrl-C or SIGTERM. It never completes if no signal handler can be installed.
async fn wait_for_signal() {
    #[cfg(unix)]
    let terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate());
    #[cfg(windows)]
    let terminate = tokio::signal::windows::ctrl_close();
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = async { terminate.ok()?.recv().await } => {}
        else => std::future::pending().await,
    }
}
