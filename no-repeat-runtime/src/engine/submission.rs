//! A handler's access to its own call: its key, its outcome and its steps.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    call_scope::CallScope,
    lease::LeasePermit,
    refusal::Refusal,
    steps::{self, StepLog},
};

/// An optional argument of a guarded handler or function, which runs steps and overrides what its
/// result means.
///
/// ```
/// # use actix_web::{HttpResponse, Result};
/// # use no_repeat_runtime::{Submission, no_repeat_commit};
/// # async fn charge_card() -> Result<()> { Ok(()) }
/// # async fn send_receipt() -> Result<()> { Ok(()) }
/// #[no_repeat_commit(key = user_id)]
/// async fn pay(submission: Submission) -> Result<HttpResponse> {
///     charge_card().await?;
///     submission.keep(); // A failure from here on must not let a repeat charge again.
///     send_receipt().await?;
///     Ok(HttpResponse::Created().finish())
/// }
/// ```
///
/// It is `Clone + Send`, so it can go into `web::block`.
#[derive(Clone)]
pub struct Submission(Arc<SubmissionState>);

#[derive(Default)]
struct SubmissionState {
    /// The outermost call of the request.
    attachment: OnceCell<Box<Attachment>>,
    /// `true` after `keep`, and `false` after `release`.
    decision: Mutex<Option<bool>>,
    middleware_permit: Mutex<Option<MiddlewarePermit>>,
}

/// One call of a request. A middleware's call can contain another middleware's or an attribute's.
pub(super) struct Attachment {
    pub steps: Arc<StepLog>,
    inner: OnceCell<Box<Self>>,
}

impl Attachment {
    /// The attachment of the call that has `steps`.
    pub fn new(steps: StepLog) -> Self {
        Self {
            steps: Arc::new(steps),
            inner: OnceCell::new(),
        }
    }
}

/// A middleware's permit, which an inner middleware or attribute releases when it takes over.
pub(crate) struct MiddlewarePermit {
    pub(super) permit: LeasePermit,
    pub(super) scope: Arc<CallScope>,
}

impl MiddlewarePermit {
    /// Releases the middleware's key. A failed release is retried in the background.
    pub async fn release(self) {
        self.scope.is_delegated.store(true, Relaxed);
        let _ = self.permit.finalize(false, None).await;
    }
}

impl Submission {
    /// The request's key in the store, which is the same for each of its repeats. An unguarded run
    /// has it too, unless `when` is false or a part of the key is missing.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        Some(&self.get_steps()?.context.request.as_ref()?.key)
    }

    /// Whether a repeat could have run, because the key was missing from the store or could not be
    /// renewed in time. Once this is true, it stays true. Check it before work that cannot be undone.
    #[must_use]
    pub fn is_lost(&self) -> bool {
        self.get_steps().is_some_and(|it| it.is_lease_lost())
    }

    /// Keeps the key, and commits a `transaction`, whatever the handler returns. In `in_flight` the
    /// key is released anyway.
    pub fn keep(&self) {
        *self.0.decision.lock() = Some(true);
    }

    /// Counts the request as failed, whatever the handler returns, such as a redirect back to the
    /// form. The later of this and `keep` applies.
    pub fn release(&self) {
        *self.0.decision.lock() = Some(false);
    }

    /// Runs `step` unless an earlier attempt of this call has finished the step `name`, and then
    /// returns the `Ok` value that it stored. An `Err` is not stored. It needs `mode = replay`.
    ///
    /// A crash between the work and its record runs the step again. So `step` gets a key for the
    /// provider's own deduplication: 32 hexadecimal digits, the same on every retry and instance.
    ///
    /// ```
    /// # use actix_web::{HttpResponse, Result};
    /// # use no_repeat_runtime::{Submission, no_repeat_commit};
    /// # async fn charge_card(_key: &str) -> Result<String> { Ok(String::new()) }
    /// #[no_repeat_commit(mode = replay)]
    /// async fn pay(submission: Submission) -> Result<HttpResponse> {
    ///     let charge_id = submission.run_step("charge", async |key| charge_card(key).await).await?;
    ///     Ok(HttpResponse::Created().json(charge_id))
    /// }
    /// ```
    ///
    /// # Errors
    /// The step's own, or a [`Refusal`]: the store failed, the call's lease is lost, the key was
    /// used for another request, the stored value cannot be read, or `name` was used twice.
    ///
    /// # Cancel safety
    /// A cancelled step is not recorded, and runs again on a retry with the same key.
    pub async fn run_step<T, E>(
        &self,
        name: impl AsRef<str>,
        step: impl AsyncFnOnce(&str) -> Result<T, E>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<Refusal>,
    {
        steps::run_step(self.get_steps().map(Arc::as_ref), name.as_ref(), step).await
    }

    /// Like [`Self::run_step`], but writes the record in the open transaction of `connection`, so
    /// the work and its record are committed or rolled back together. It never commits.
    ///
    /// An `Err` rolls back the step's own statements, and leaves the transaction usable. A
    /// concurrent transaction with the same step waits for this one.
    ///
    /// ```
    /// # #[cfg(feature = "postgres")]
    /// # async fn save(submission: no_repeat_runtime::Submission, pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    /// # async fn insert_order(_: &mut sqlx::PgConnection) -> Result<i64, Box<dyn std::error::Error + Send + Sync>> { Ok(1) }
    /// let mut tx = pool.begin().await?;
    /// let id = submission.run_sql_step("save", &mut *tx, async |tx| insert_order(tx).await).await?;
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// As for [`Self::run_step`]. Also if `connection` is not in a transaction, or its database
    /// lacks the guard's table.
    ///
    /// # Cancel safety
    /// Roll the transaction back after a cancellation: it may hold work with no record.
    #[cfg(feature = "_sql")]
    pub async fn run_sql_step<C, T, E>(
        &self,
        name: impl AsRef<str>,
        connection: &mut C,
        step: impl AsyncFnOnce(&mut C) -> Result<T, E>,
    ) -> Result<T, E>
    where
        C: crate::store::sql::SqlConnection,
        T: Serialize + DeserializeOwned,
        E: From<Refusal>,
    {
        steps::run_sql_step(self.get_steps(), name.as_ref(), connection, step).await
    }

    /// A submission with no call yet.
    #[doc(hidden)]
    #[must_use]
    pub fn detached() -> Self {
        Self(Arc::default())
    }

    /// Makes `attachment` the innermost call, and returns it.
    pub(super) fn attach(&self, attachment: Attachment) -> &Attachment {
        let mut cell = &self.0.attachment;
        while let Some(outer) = cell.get() {
            cell = &outer.inner;
        }
        cell.get_or_init(|| Box::new(attachment))
    }

    /// The step log of the innermost call.
    pub(crate) fn get_steps(&self) -> Option<&Arc<StepLog>> {
        let attachments = std::iter::successors(self.0.attachment.get(), |it| it.inner.get());
        Some(&attachments.last()?.steps)
    }

    /// The later of `keep` and `release`, if either was called.
    pub(super) fn get_decision(&self) -> Option<bool> {
        *self.0.decision.lock()
    }

    /// Lets an inner middleware or attribute release `permit`.
    pub(super) fn offer_middleware_permit(&self, permit: MiddlewarePermit) {
        *self.0.middleware_permit.lock() = Some(permit);
    }

    /// Takes the permit of the enclosing middleware.
    pub(crate) fn take_middleware_permit(&self) -> Option<MiddlewarePermit> {
        self.0.middleware_permit.lock().take()
    }

    /// Takes back the permit that the call with `scope` has offered, if it is still there.
    pub(super) fn withdraw_middleware_permit(&self, scope: &Arc<CallScope>) -> Option<LeasePermit> {
        let mut offered = self.0.middleware_permit.lock();
        Some(offered.take_if(|it| Arc::ptr_eq(&it.scope, scope))?.permit)
    }
}

impl fmt::Debug for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submission").finish_non_exhaustive()
    }
}
