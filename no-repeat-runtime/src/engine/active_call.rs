//! Runs an accepted call, and finalizes its key.

use std::{
    future::{pending, poll_fn},
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
};

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::{
    active_calls::CallCounter,
    call::Call,
    instance::Engine,
    strategy::{LockStrategy, Permit},
    submission::{Attachment, MiddlewarePermit},
};
use crate::{
    call_scope::CallScope,
    key_request::KeyRequest,
    lease::ReleaseOnDrop,
    policy::{Mode, ResolvedPolicy, Target},
    record,
    refusal::{Refusal, RefusalReason},
    steps::StepLog,
    store::{Action, OwnerToken, StoreErrorKind},
};

/// An adapter's classification of a handler's result.
#[derive(Default)]
pub(crate) struct Outcome {
    pub is_failure: bool,
    /// The failure is not the caller's, so a call that has started a step resumes on a retry.
    pub is_resumable: bool,
    /// The result asks the caller to send the same request again.
    pub requests_retry: bool,
    /// The body of the response is still to be produced.
    pub is_streaming: bool,
    /// What `replay` stores.
    pub record: Option<Bytes>,
    /// Replaces `record` once the first response's own body has been sent to its client.
    pub unredacted_record: Option<Bytes>,
}

/// Work that must finish before the last byte of the response is sent.
pub(crate) type Epilogue = BoxFuture<'static, ()>;

/// A call that may run. If this is dropped before `finalize`, the call has panicked or was cancelled.
pub(crate) struct ActiveCall<'a> {
    engine: &'a Engine,
    call: &'a Call,
    strategy: LockStrategy<'a>,
    permit: Option<Permit>,
    /// The request whose key the call holds. `None` if it runs unguarded.
    request: Option<&'a KeyRequest>,
    scope: Option<Arc<CallScope>>,
    steps: Option<&'a StepLog>,
    _counter: Option<CallCounter<'a>>,
}

impl<'a> ActiveCall<'a> {
    /// Starts `call`, and attaches it to its `Submission`.
    pub(super) fn new(
        engine: &'a Engine,
        call: &'a Call,
        strategy: LockStrategy<'a>,
        mut permit: Option<Permit>,
        is_guarded: bool,
        scope: Option<Arc<CallScope>>,
        counter: Option<CallCounter<'a>>,
    ) -> Self {
        let steps = call.submission.as_ref().map(|submission| {
            let lease = permit.as_ref().and_then(Permit::get_lease).cloned();
            let steps = engine.create_step_log(call, is_guarded, lease);
            let steps = &*submission.attach(Attachment::new(steps)).steps;
            if let (Target::Middleware, Some(scope)) = (call.policy.target, &scope)
                && let Some(permit) = permit.take().and_then(Permit::into_lease)
            {
                submission.offer_middleware_permit(MiddlewarePermit {
                    permit,
                    scope: Arc::clone(scope),
                });
            }
            steps
        });
        let request = call.key_request().filter(|_| is_guarded);
        Self {
            engine,
            call,
            strategy,
            permit,
            request,
            scope,
            steps,
            _counter: counter,
        }
    }

    /// The call's policy.
    pub fn policy(&self) -> &'static ResolvedPolicy {
        self.call.policy
    }

    /// The request whose result `replay` stores, if there is one.
    pub fn get_replay_request(&self) -> Option<&'a KeyRequest> {
        let is_delegated = self
            .scope
            .as_ref()
            .is_some_and(|it| it.is_delegated.load(Relaxed));
        self.request
            .filter(|request| request.mode() == Mode::Replay && !is_delegated)
    }

    /// Polls `handler` inside the call's span and scope.
    ///
    /// # Errors
    /// At an explicit `max_hold`, or if the database has rolled the call's transaction back. The
    /// caller must then drop `handler` before it suspends.
    pub async fn run<F: Future + ?Sized>(
        &self,
        mut handler: Pin<&mut F>,
    ) -> Result<F::Output, Refusal> {
        let mut cancellation = (self.scope.is_some()
            && (self.engine.settings.max_hold.is_some() || self.strategy.is_transaction()))
        .then(|| Box::pin(self.wait_for_cancellation()));
        let result = poll_fn(|context| {
            let _entered = self.call.span.enter();
            let poll = match &self.scope {
                Some(scope) => scope.run_inside(|| handler.as_mut().poll(context)),
                None => handler.as_mut().poll(context),
            };
            match (poll, &mut cancellation) {
                (Poll::Pending, Some(cancellation)) => cancellation.as_mut().poll(context).map(Err),
                (poll, _) => poll.map(Ok),
            }
        });
        result.await.map_err(|reason| self.call.refuse(reason))
    }

    fn wait_for_cancellation(&self) -> impl Future<Output = RefusalReason> {
        let max_hold = self.engine.settings.max_hold.map(tokio::time::sleep);
        async move {
            let rollback = pin!(async {
                match &self.permit {
                    Some(permit) => permit.wait_for_rollback().await,
                    None => pending().await,
                }
            });
            tokio::select! {
                () = rollback => RefusalReason::StoreUnavailable,
                Some(()) = futures_util::future::OptionFuture::from(max_hold) => RefusalReason::MaxHoldExceeded,
            }
        }
    }

    /// Releases, keeps or records the key as `outcome` requires, before the result is visible.
    ///
    /// # Errors
    /// If the result must not be returned: its transaction was not committed, or its steps belong
    /// to another request.
    pub async fn finalize(mut self, outcome: Outcome) -> Result<Option<Epilogue>, Refusal> {
        let Some(permit) = self.take_permit() else {
            return Ok(None);
        };
        if outcome.is_failure
            && self
                .scope
                .as_ref()
                .is_some_and(|it| it.has_inner_done.load(Relaxed))
        {
            tracing::warn!(
                target: "no_repeat", handler = self.call.policy.handler,
                "a call failed after a guarded call inside it was refused as done: give the inner \
                 call `mode = replay`, or handle `RefusalKind::Done` where it is made"
            );
        }
        let is_key_reused = self.steps.is_some_and(StepLog::is_key_reused);
        let keeps = !is_key_reused && self.keeps_key(&outcome);
        let permit = match permit {
            Permit::Lease(permit)
                if outcome.is_streaming && self.call.policy.mode == Mode::InFlight =>
            {
                let permit = ReleaseOnDrop(Some(permit));
                return Ok(Some(Box::pin(async { drop(permit.release().await) })));
            }
            permit => permit,
        };
        let (record, epilogue) = match self.get_replay_request().filter(|_| keeps) {
            Some(request) => self.prepare_record(request, outcome),
            None => (None, None),
        };
        match permit
            .finalize(keeps, record)
            .await
            .map_err(|error| error.kind())
        {
            Ok(()) if is_key_reused => Err(self.call.refuse(RefusalReason::KeyReused)),
            Ok(()) => Ok(epilogue),
            Err(StoreErrorKind::TransactionAborted) => {
                Err(self.call.refuse(RefusalReason::TransactionAborted))
            }
            Err(_) => Err(self.call.refuse(RefusalReason::StoreUnavailable)),
        }
    }

    /// Returns the value to store, and the epilogue that replaces it with the unredacted record.
    fn prepare_record(
        &self,
        request: &KeyRequest,
        outcome: Outcome,
    ) -> (Option<Bytes>, Option<Epilogue>) {
        let encrypt = |record| self.engine.settings.cipher.encrypt(&request.key, record);
        let record = outcome.record.and_then(encrypt);
        let record =
            record.unwrap_or_else(|| record::encode_without_response(request.fingerprint.as_ref()));
        let epilogue = outcome
            .unredacted_record
            .and_then(encrypt)
            .map(|unredacted| {
                let store = Arc::clone(self.strategy.get_store(self.engine));
                let token = OwnerToken::new(request.key.clone(), record.clone());
                let action = Action::Renew(unredacted, request.expire);
                Box::pin(async move { drop(store.execute(&token, action).await) }) as Epilogue
            });
        (Some(record), epilogue)
    }

    /// Takes the permit, unless an inner middleware or attribute has released it.
    fn take_permit(&mut self) -> Option<Permit> {
        self.permit.take().or_else(|| {
            let submission = self.call.submission.as_ref()?;
            submission
                .withdraw_middleware_permit(self.scope.as_ref()?)
                .map(Permit::Lease)
        })
    }

    /// Whether the call counts as done.
    fn keeps_key(&self, outcome: &Outcome) -> bool {
        let decision = self
            .call
            .submission
            .as_ref()
            .and_then(|it| it.get_decision());
        let resumes = outcome.is_failure
            && self
                .steps
                .is_some_and(|it| it.resumes_after(outcome.is_resumable));
        let keeps_result = self.call.policy.keeps_on_failure || !outcome.is_failure;
        decision.unwrap_or(keeps_result && !outcome.requests_retry && !resumes)
    }
}

impl Drop for ActiveCall<'_> {
    fn drop(&mut self) {
        // Dropping a transaction rolls it back.
        if let Some(permit) = self.take_permit().and_then(Permit::into_lease) {
            let outcome = Outcome {
                is_failure: true,
                is_resumable: true,
                ..Outcome::default()
            };
            match self.keeps_key(&outcome) {
                false if self.steps.is_some_and(|it| it.resumes_after(true)) => {
                    permit.release_in_background()
                }
                keeps => permit.abandon(keeps),
            }
        }
    }
}
