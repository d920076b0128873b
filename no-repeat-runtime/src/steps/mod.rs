//! Stores the result of each step of a call, so that a retry resumes after the finished ones.
//!
//! A call's first step writes its manifest, which holds the request's fingerprint. Each finished
//! step then has a record, and an entry in an index that `inspect` and `forget` read.

mod index;
mod keys;
mod log;
mod run;
#[cfg(feature = "_sql")]
mod sql;

#[cfg(feature = "_sql")]
pub(crate) use self::sql::{StepTable, run_sql_step};
pub(crate) use self::{
    index::{StepListing, list_steps},
    log::{StepContext, StepLog},
    run::run_step,
};
