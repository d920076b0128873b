//! Metrics and log helpers. No event or label contains an identity or request text.

use std::{
    cell::RefCell,
    collections::HashMap,
    io::Write,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Increments `no_repeat_requests_total`. `code` is the refusal's, or empty.
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn count_outcome(handler: &'static str, outcome: &'static str, code: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("no_repeat_requests_total", "handler" => handler, "code" => code, "outcome" => outcome)
        .increment(1);
}

/// Adds `amount` to the counter `name`, which has no labels.
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn increment_counter(name: &'static str, amount: u64) {
    #[cfg(feature = "metrics")]
    metrics::counter!(name).increment(amount);
}

/// Returns a value that records the duration of a store operation when it is dropped.
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn start_store_timer(operation: &'static str) -> impl Sized {
    #[cfg(feature = "metrics")]
    std::mem::DropGuard::new(Instant::now(), move |start| {
        metrics::histogram!("no_repeat_store_seconds", "operation" => operation)
            .record(start.elapsed());
    })
}

/// Logs how to `fix` the application's set-up. With no logger it goes to standard error.
pub(crate) fn log_misconfiguration(handler: &'static str, fix: &'static str) {
    thread_local! {
        // Each of an application's tests has its own thread, so each one gets the message.
        static THROTTLES: RefCell<HashMap<[&'static str; 2], LogThrottle>> = RefCell::default();
    }
    tracing::error!(target: "no_repeat", handler, code = "misconfigured", "{fix}");
    let has_logger = tracing::enabled!(target: "no_repeat", tracing::Level::ERROR)
        || log::log_enabled!(target: "no_repeat", log::Level::Error);
    let try_emit =
        || THROTTLES.with_borrow_mut(|all| all.entry([handler, fix]).or_default().try_emit());
    if !has_logger && try_emit().is_some() {
        let _ = writeln!(std::io::stderr(), "no_repeat: {handler}: {fix}");
    }
}

/// Limits a log event to one a second.
#[derive(Default)]
pub(crate) struct LogThrottle(Mutex<(Option<Instant>, u64)>);

impl LogThrottle {
    /// If an event is due, returns how many were suppressed since the last one.
    pub fn try_emit(&self) -> Option<u64> {
        let (last_emitted, suppressed_count) = &mut *self.0.lock();
        if last_emitted.is_some_and(|last| last.elapsed() < Duration::from_secs(1)) {
            *suppressed_count += 1;
            return None;
        }
        *last_emitted = Some(Instant::now());
        Some(std::mem::take(suppressed_count))
    }
}
