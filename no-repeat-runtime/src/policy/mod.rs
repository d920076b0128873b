//! The options of a guarded call, with their defaults and validation, for the attribute and the
//! middleware alike.

mod attribute;
mod key_part;
mod options;
mod resolved;

pub(crate) use self::key_part::Presence;

/// The status of a refused repeat, unless `status` sets another.
pub(crate) const DEFAULT_REPEAT_STATUS: u16 = 409;
/// The HTTP methods that a middleware guards by default.
pub(crate) const GUARDED_METHODS: [&str; 4] = ["POST", "PUT", "PATCH", "DELETE"];

pub use self::{
    attribute::extractor_flags,
    key_part::KeyPart,
    options::{Mode, OnFailure, OnMissing, OnStoreError, Policy},
    resolved::{ResolvedPolicy, Target},
};
