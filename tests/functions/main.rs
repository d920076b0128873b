//! The attribute on plain functions, as a queue's consumer meets it.

mod arguments;
mod calls;
mod custom_store;
mod nesting;
mod sql_steps;
mod steps;
mod stores;
mod transactions;
mod values;

use no_repeat_runtime::{Refusal, RefusalKind};

/// The code and the kind of the refusal in `result`.
fn refusal<T: std::fmt::Debug>(result: anyhow::Result<T>) -> (&'static str, RefusalKind) {
    let refusal: Refusal = result.unwrap_err().downcast().unwrap();
    (refusal.code(), refusal.kind())
}
