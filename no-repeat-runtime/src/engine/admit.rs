//! Decides whether a call runs, is replayed or is refused.

use std::time::Duration;

use super::{
    active_call::ActiveCall,
    call::{Call, KeyResolution},
    classify::AdmissionDecision,
    instance::Engine,
    strategy::{LockStrategy, Permit},
};
use crate::{
    call_scope::CallScope,
    policy::OnStoreError,
    record::StoredResponse,
    refusal::{Refusal, RefusalReason},
};

const NESTED_TRANSACTION: &str = "a call with `transaction` was made inside another one, and would \
    use a second connection: move its body to an unguarded function, and pass that the outer connection";
const NESTED_SQLITE_WRITE: &str = "a guarded call was made inside a `transaction`, which holds the \
    write lock of the guard's SQLite store: make the call after the transaction, or use another store";
const NESTED_SAME_KEY: &str = "a guarded call has the key of a call that it is inside, and would wait \
    for itself: give the inner call another `group`, or call an unguarded function";

/// A call that is not refused.
#[allow(
    clippy::large_enum_variant,
    reason = "a box would add an allocation to each call"
)]
pub(crate) enum Admission<'a> {
    Run(ActiveCall<'a>),
    Replay(StoredResponse),
}

impl Engine {
    /// Acquires the key of `call`, or returns what the call gets instead of running.
    pub(crate) async fn admit<'a>(&'a self, call: &'a Call) -> Result<Admission<'a>, Refusal> {
        let (policy, request, parent) = (call.policy, call.key_request(), CallScope::get_current());
        // The middleware's count is taken over before its key is released, so a drain has no gap.
        let counter = request.and_then(|_| self.active_calls.try_add(parent.is_some()));
        if let Some(outer) = call
            .submission
            .as_ref()
            .and_then(|it| it.take_middleware_permit())
        {
            Box::pin(outer.release()).await;
        }
        if let Some(prefix) = policy.prefix {
            self.register_prefix(prefix);
        }
        let strategy = LockStrategy::select(self, &call.connection)
            .and_then(|strategy| self.check_nesting(strategy, call, parent.as_deref()))
            .map_err(|fix| call.refuse(RefusalReason::Misconfigured(fix)))?;

        let wait = |wait| {
            if self.settings.report_only {
                Duration::ZERO
            } else {
                wait
            }
        };
        let permit = match &call.resolution {
            KeyResolution::Unguarded => None,
            KeyResolution::Refused(reason) => self.refuse_unless_report_only(call, *reason)?,
            KeyResolution::Guarded(_) if counter.is_none() => {
                return Err(call.refuse(RefusalReason::ShuttingDown));
            }
            KeyResolution::Guarded(request) => match self
                .acquire_key(strategy, request, wait(request.wait))
                .await
            {
                AdmissionDecision::Run(permit) => Some(permit),
                AdmissionDecision::Replay(response) if !self.settings.report_only => {
                    return Ok(Admission::Replay(response));
                }
                AdmissionDecision::Replay(_) => {
                    self.refuse_unless_report_only(call, RefusalReason::ResponseUnavailable)?
                }
                AdmissionDecision::Refuse(reason) => {
                    self.refuse_unless_report_only(call, reason)?
                }
                AdmissionDecision::StoreFailed(_) => match policy
                    .on_store_error
                    .unwrap_or(self.settings.on_store_error)
                {
                    OnStoreError::Reject => {
                        self.refuse_unless_report_only(call, RefusalReason::StoreUnavailable)?
                    }
                    OnStoreError::Allow => {
                        call.record_outcome("store_error", RefusalReason::StoreUnavailable.code());
                        None
                    }
                },
            },
        };
        let is_guarded = permit.is_some();
        let permit = match permit {
            None => strategy
                .begin_unguarded()
                .await
                .map_err(|_| call.refuse(RefusalReason::StoreUnavailable))?,
            permit => permit,
        };
        call.record_outcome(if is_guarded { "accepted" } else { "unguarded" }, "");
        let scope = permit.as_ref().map(|_| {
            let key = request.filter(|_| is_guarded).map(|it| it.key.clone());
            CallScope::new(parent, key, strategy.is_transaction())
        });
        Ok(Admission::Run(ActiveCall::new(
            self, call, strategy, permit, is_guarded, scope, counter,
        )))
    }

    /// Fails with the fix if `call` would wait for a call that it is inside.
    fn check_nesting<'a>(
        &self,
        strategy: LockStrategy<'a>,
        call: &Call,
        parent: Option<&CallScope>,
    ) -> Result<LockStrategy<'a>, &'static str> {
        let (Some(parent), request) = (parent, call.key_request()) else {
            return Ok(strategy);
        };
        match parent.is_in_transaction() {
            true if strategy.is_transaction() => Err(NESTED_TRANSACTION),
            true if self.store_has_one_writer && request.is_some() => Err(NESTED_SQLITE_WRITE),
            _ if request.is_some_and(|it| parent.holds_key(&it.key)) => Err(NESTED_SAME_KEY),
            _ => Ok(strategy),
        }
    }

    /// Under `report_only` a refused call runs anyway, with no permit.
    fn refuse_unless_report_only(
        &self,
        call: &Call,
        reason: RefusalReason,
    ) -> Result<Option<Permit>, Refusal> {
        let refusal = call.report_refusal(reason, self.settings.report_only);
        self.settings.report_only.then_some(None).ok_or(refusal)
    }
}
