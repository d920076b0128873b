//! The path of one call, which is the same for every adapter, mode and store.
//!
//! [`admit`] decides whether the call runs, using [`acquire`], [`classify`] and [`wait`]. It returns
//! an [`ActiveCall`], which runs the handler and finalizes the key.

mod acquire;
mod active_call;
mod active_calls;
mod admit;
mod call;
mod classify;
mod instance;
mod strategy;
mod submission;
#[cfg(test)]
mod tests;
mod wait;

pub(crate) use self::{
    active_call::{ActiveCall, Epilogue, Outcome},
    admit::Admission,
    call::{Call, KeyResolution},
    classify::AdmissionDecision,
    instance::{Engine, StoreConfig},
    strategy::{LockStrategy, Permit},
};
pub use self::{strategy::ConnectionRequest, submission::Submission};
