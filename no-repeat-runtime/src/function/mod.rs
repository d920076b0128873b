//! The adapter for plain functions. `Err` is the failure, and `replay` stores the `Ok` value as JSON.

mod codec;
mod replay_flag;
mod run;

pub(crate) use self::run::derive_function_key;
pub use self::{
    codec::CodecFor,
    replay_flag::detect_replay,
    run::{clone_guard, run_function},
};
