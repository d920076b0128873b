//! Serves a request to a handler with the attribute, on any framework.

use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{Stream, TryStream};

use super::{
    body::RequestBody,
    context::AppContext,
    detach::{DetachHandle, DetachOnDrop},
    framework::Framework,
    hooks::Hooks,
    refusal,
    response::{RedirectOrigin, SplitResponse},
};
use crate::{
    arguments::ArgumentReceiver,
    engine::{Call, ConnectionRequest, KeyResolution, Submission},
    refusal::RefusalReason,
};

/// A request whose extractors have succeeded. `S` is the stream of its body.
pub(crate) struct AttributeRequest<'a, F: Framework, S: TryStream> {
    pub request: &'a F::Request,
    /// `None` if the body does not count.
    pub body: Option<RequestBody<S>>,
    pub submission: Option<Submission>,
    pub detach: &'a DetachHandle,
    /// `Err` says how to give the application a guard.
    pub context: Result<AppContext<'a, F>, &'static str>,
    pub arguments: ArgumentReceiver<()>,
    pub connection: ConnectionRequest,
}

/// Returns the response of `handler`, a replay or a refusal.
pub(crate) async fn serve_handler<F, S, E, H>(
    parts: AttributeRequest<'_, F, S>,
    mut handler: Pin<&mut H>,
) -> F::Response
where
    F: Framework,
    S: Stream<Item = Result<Bytes, E>> + Unpin,
    H: Future<Output = F::Response> + ?Sized,
{
    let (request, body) = (parts.request, parts.body);
    let (arguments, ()) = match parts.arguments.receive(handler.as_mut()).await {
        Ok(received) => received,
        Err(response) => return response,
    };
    let policy = arguments.policy;
    let context = match parts.context {
        Ok(context) => context,
        Err(fix) => {
            let call = Call::new(policy, KeyResolution::Unguarded, parts.connection, None);
            return refusal::build_response::<F>(
                &call.refuse(RefusalReason::Misconfigured(fix)),
                request,
                &Hooks::NONE,
                None,
            );
        }
    };
    let resolution = match context.start_key(request, &arguments) {
        Ok(draft) => {
            let limit = context.engine.settings.get_max_hold_or_default();
            let digests = match &body {
                Some(body) => body.digest_whole(context.settings, limit).await.map(Some),
                None => Ok(None),
            };
            context.finish_key(request, &arguments, draft, digests)
        }
        Err(resolution) => resolution,
    };
    body.iter().for_each(RequestBody::stop_hashing);

    let call = Call::new(policy, resolution, parts.connection, parts.submission);
    let active = match context.admit(&call, request, parts.detach).await {
        Ok(active) => active,
        Err(response) => return response,
    };
    let result = match active.run(handler).await {
        Ok(response) => {
            let origin = RedirectOrigin::new(request, policy);
            context
                .finalize(active, SplitResponse::new(response), origin)
                .await
        }
        Err(refusal) => Err(refusal),
    };
    result.unwrap_or_else(|refusal| context.build_refusal(refusal, request))
}

/// The future of a guarded handler that returns `T`. As an `impl Future`, it would have a wrong
/// return type reported twice.
pub struct GuardedFuture<F: Future + ?Sized, T>(
    pub(crate) DetachOnDrop<F>,
    pub(crate) PhantomData<fn() -> T>,
);

impl<F: Future + ?Sized, T> Future for GuardedFuture<F, T> {
    type Output = Guarded<F::Output, T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0)
            .poll(context)
            .map(|response| Guarded(response, PhantomData))
    }
}

/// The response `R` of a guarded handler that returns `T`. Naming `T` keeps it type-checked, and
/// keeps the user's imports in use.
pub struct Guarded<R, T>(pub(crate) R, PhantomData<fn() -> T>);
