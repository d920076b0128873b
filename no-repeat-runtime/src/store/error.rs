//! The error of a store operation.

use std::{error::Error, fmt, sync::Arc};

/// The class of a [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The store is unreachable or returned a transient error. The guard retries the operation.
    Unavailable,
    /// The store did not reply within the guard's `timeout`.
    Timeout,
    /// The store is full, or too many operations are queued. The operation was not applied.
    Overloaded,
    /// An open SQL transaction holds a lock on the key. The operation was not applied.
    Locked,
    /// An address, a credential, a permission or a server setting is wrong.
    Configuration,
    /// The database aborted a transaction for a cause that a retry would repeat.
    TransactionAborted,
    /// A key or a stored value is not in a format that this version reads.
    InvalidData,
}

/// A store operation failed.
///
/// The message names the cause and contains no password, so it can be logged.
///
/// ```
/// use no_repeat_runtime::{StoreError, StoreErrorKind};
///
/// let cause = std::io::Error::other("connection refused");
/// let error = StoreError::new(StoreErrorKind::Unavailable, cause);
/// assert_eq!(error.kind(), StoreErrorKind::Unavailable);
/// assert!(std::error::Error::source(&error).is_some());
/// ```
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct StoreError {
    kind: StoreErrorKind,
    message: Arc<str>,
    source: Option<SharedSource>,
}

/// Shares a source error between clones. `source()` returns the inner error, so it can be downcast.
#[derive(Clone, Debug)]
struct SharedSource(Arc<dyn Error + Send + Sync>);

impl std::ops::Deref for SharedSource {
    type Target = dyn Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl StoreError {
    /// Wraps a client library's error, or a message.
    pub fn new(kind: StoreErrorKind, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        let source = source.into();
        Self {
            kind,
            message: source.to_string().into(),
            source: Some(SharedSource(source.into())),
        }
    }

    /// The class of the error.
    #[must_use]
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// An error with no source.
    pub(crate) fn from_message(kind: StoreErrorKind, message: impl fmt::Display) -> Self {
        Self {
            kind,
            message: message.to_string().into(),
            source: None,
        }
    }

    /// An error of the kind `Unavailable` with no source.
    pub(crate) fn unavailable(message: impl fmt::Display) -> Self {
        Self::from_message(StoreErrorKind::Unavailable, message)
    }

    /// Changes the kind, and keeps the message and the source.
    #[cfg(feature = "_sql")]
    #[must_use]
    pub(crate) fn with_kind(self, kind: StoreErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Turns a database's lock conflict into `Unavailable`. It does not prove that another call
    /// holds the key, which is what `Locked` means to the engine.
    #[cfg(feature = "_sql")]
    #[must_use]
    pub(crate) fn into_retryable_if_locked(self) -> Self {
        match self.kind {
            StoreErrorKind::Locked => self.with_kind(StoreErrorKind::Unavailable),
            _ => self,
        }
    }

    /// Prefixes the message with `context`, and keeps the kind and the source.
    #[must_use]
    pub(crate) fn with_context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message).into();
        self
    }
}

/// Compares the kind and the message.
impl PartialEq for StoreError {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind && self.message == other.message
    }
}

impl Eq for StoreError {}

/// Lets `?` work in a `main` that returns `std::io::Result`.
impl From<StoreError> for std::io::Error {
    fn from(error: StoreError) -> Self {
        Self::other(error)
    }
}
