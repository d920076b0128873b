//! `App::wrap(guard.enforce(policy))`: guards every route below it.

use std::{
    fmt,
    future::{Ready, ready},
    pin::pin,
    rc::Rc,
    task::{Context, Poll},
};

use actix_web::{
    Error, HttpMessage, HttpRequest,
    body::MessageBody,
    dev::{Service, ServiceRequest, ServiceResponse, Transform},
};
use futures_util::{TryFutureExt, future::LocalBoxFuture};

use super::{
    context::{create_context, hash_payload},
    provider::{GuardProvider, provide_guard},
};
use crate::{
    engine::Submission,
    no_repeat::NoRepeat,
    policy::Policy,
    web::{DetachHandle, MiddlewareRules, RedirectOrigin, create_unguarded_call},
};

/// The actix-web middleware from [`NoRepeat::enforce`].
#[derive(Clone)]
#[must_use]
pub struct Middleware {
    guard: NoRepeat,
    rules: MiddlewareRules<HttpRequest>,
}

impl NoRepeat {
    /// Middleware that applies `policy` to every `POST`, `PUT`, `PATCH` and `DELETE` of an `App`, a
    /// scope or a resource. It also gives this guard to the attributes below it.
    ///
    /// ```
    /// use actix_web::App;
    /// use no_repeat_runtime::{NoRepeat, Policy, Store};
    ///
    /// let guard = NoRepeat::builder(Store::memory()).build();
    /// let app = App::new().wrap(guard.enforce(Policy::replay().optional_key()));
    /// ```
    pub fn enforce(&self, policy: Policy) -> Middleware {
        Middleware {
            guard: self.clone(),
            rules: MiddlewareRules::new(policy),
        }
    }
}

impl Middleware {
    /// Replaces the guarded HTTP methods, as in `.methods(["POST"])`.
    pub fn methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.rules.set_methods(methods);
        self
    }

    /// Lets the requests that satisfy `is_excluded` pass. A handler's own attribute still applies.
    pub fn exclude(
        mut self,
        is_excluded: impl Fn(&HttpRequest) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rules.add_exclusion(is_excluded);
        self
    }
}

impl<S, B> Transform<S, ServiceRequest> for Middleware
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Transform = MiddlewareService<S>;
    type InitError = ();
    type Future = Ready<Result<MiddlewareService<S>, ()>>;

    fn new_transform(&self, service: S) -> Self::Future {
        let provider = provide_guard(&self.guard, service);
        ready(Ok(MiddlewareService(Rc::new((self.clone(), provider)))))
    }
}

/// The service that [`Middleware`] makes.
pub struct MiddlewareService<S>(Rc<(Middleware, GuardProvider<S>)>);

impl<S, B> Service<ServiceRequest> for MiddlewareService<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error> + 'static,
    B: MessageBody + 'static,
{
    type Response = ServiceResponse;
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<ServiceResponse, Error>>;

    fn poll_ready(&self, context: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.0.1.service.poll_ready(context)
    }

    fn call(&self, request: ServiceRequest) -> Self::Future {
        let (middleware, provider) = &*self.0;
        let applies = middleware.rules.applies_to(request.request());
        if !applies && !request.extensions().contains::<Submission>() {
            return provider.wrap_call(request, |request, _| {
                (provider.service.call(request)).map_ok(ServiceResponse::map_into_boxed_body)
            });
        }
        let shared = Rc::clone(&self.0);
        provider.wrap_call(request, move |request, detach| async move {
            serve_request(&shared.0, &shared.1.service, request, applies, detach).await
        })
    }
}

/// Returns the response of `service`, a replay or a refusal.
async fn serve_request<S, B>(
    Middleware { guard, rules }: &Middleware,
    service: &S,
    mut request: ServiceRequest,
    applies: bool,
    detach: DetachHandle,
) -> Result<ServiceResponse, Error>
where
    S: Service<ServiceRequest, Response = ServiceResponse<B>, Error = Error>,
    B: MessageBody + 'static,
{
    // The router panics if a clone of the `HttpRequest` is alive.
    let (head, payload) = request.parts_mut();
    let (context, policy) = (create_context(guard, head), rules.policy);
    let submission = (head
        .extensions_mut()
        .get_or_insert_with(Submission::detached))
    .clone();
    let call = match applies {
        true => {
            let max_body = policy.max_body.unwrap_or(context.settings.max_body);
            let body = policy
                .reads_body
                .then(|| hash_payload(head, payload, max_body));
            (context.create_middleware_call(policy, head, body, submission)).await
        }
        false => create_unguarded_call(policy, submission),
    };
    let origin = RedirectOrigin::new(head, policy);
    let active = match context.admit(&call, head, &detach).await {
        Ok(active) => active,
        Err(response) => return Ok(request.into_response(response)),
    };
    let result = active
        .run(pin!(async { service.call(request).await }))
        .await;
    match result.map_err(|refusal| refusal.into_top_level())? {
        Ok(response) => {
            let (head, response) = response.map_into_boxed_body().into_parts();
            let result = context
                .finalize_inner_response(active, response, origin)
                .await;
            let response = result.unwrap_or_else(|refusal| context.build_refusal(refusal, &head));
            Ok(ServiceResponse::new(head, response))
        }
        Err(error) => {
            let status = error.as_response_error().status_code().as_u16();
            context.finalize_inner_error(active, status).await;
            Err(error)
        }
    }
}

impl fmt::Debug for Middleware {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Middleware").finish_non_exhaustive()
    }
}
