//! `guard.layer().enforce(policy)`: guards every route of an axum router or a tonic server.

use std::{
    fmt,
    pin::pin,
    sync::Arc,
    task::{Context, Poll},
};

use axum::{
    BoxError,
    body::{Body, HttpBody},
    response::IntoResponse,
};
use bytes::Bytes;
use futures_util::{TryFutureExt, future::BoxFuture};
use http::{Request, Response, request};
use tower_layer::Layer;
use tower_service::Service;

use super::{
    layer::{NoRepeatLayer, wrap_call},
    request_body::hash_body,
};
use crate::{
    engine::Submission,
    policy::Policy,
    refusal::{Refusal, RefusalReason},
    web::{DetachHandle, MiddlewareRules, RedirectOrigin, create_unguarded_call, grpc},
};

/// The middleware from [`NoRepeatLayer::enforce`].
#[derive(Clone)]
#[must_use]
pub struct MiddlewareLayer {
    app: Arc<NoRepeatLayer>,
    rules: MiddlewareRules<request::Parts>,
}

/// The service that [`MiddlewareLayer`] makes.
#[derive(Clone)]
pub struct MiddlewareService<S> {
    inner: S,
    layer: Arc<MiddlewareLayer>,
}

impl NoRepeatLayer {
    /// Makes the layer apply `policy` to every `POST`, `PUT`, `PATCH` and `DELETE` below it.
    ///
    /// ```
    /// use axum::{Router, routing::post};
    /// use no_repeat_runtime::{NoRepeat, Policy, Store};
    ///
    /// let guard = NoRepeat::builder(Store::memory()).build();
    /// let app: Router = Router::new()
    ///     .route("/orders", post(async || "created"))
    ///     .layer(guard.layer().enforce(Policy::replay().optional_key()));
    /// ```
    pub fn enforce(self, policy: Policy) -> MiddlewareLayer {
        MiddlewareLayer {
            app: Arc::new(self),
            rules: MiddlewareRules::new(policy),
        }
    }
}

impl MiddlewareLayer {
    /// Replaces the guarded HTTP methods, as in `.methods(["POST"])`.
    pub fn methods(mut self, methods: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.rules.set_methods(methods);
        self
    }

    /// Lets the requests that satisfy `is_excluded` pass. A handler's own attribute still applies.
    pub fn exclude(
        mut self,
        is_excluded: impl Fn(&request::Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rules.add_exclusion(is_excluded);
        self
    }

    /// Guards these unary gRPC methods, as in `.grpc_methods(["shop.Orders/Create"])`. Every other
    /// gRPC call passes untouched.
    #[cfg(feature = "tonic")]
    pub fn grpc_methods(mut self, paths: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.rules.add_grpc_methods(paths);
        self
    }
}

impl<S> Layer<S> for MiddlewareLayer {
    type Service = MiddlewareService<S>;

    fn layer(&self, inner: S) -> MiddlewareService<S> {
        MiddlewareService {
            inner,
            layer: Arc::new(self.clone()),
        }
    }
}

impl<S, B, R> Service<Request<B>> for MiddlewareService<S>
where
    S: Service<Request<Body>, Response = Response<R>, Future: Send, Error: Send>,
    S: Clone + Send + 'static,
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    R: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (parts, body) = request.map(Body::new).into_parts();
        let applies = self.layer.rules.applies_to(&parts);
        let is_nested = parts.extensions.get::<Submission>().is_some();
        let request = Request::from_parts(parts, body);
        if !applies && !is_nested {
            return wrap_call(&self.layer.app, request, |request, _| {
                self.inner.call(request).map_ok(|it| it.map(Body::new))
            });
        }
        // The service that `poll_ready` has prepared takes the request.
        let (layer, clone) = (Arc::clone(&self.layer), self.inner.clone());
        let inner = std::mem::replace(&mut self.inner, clone);
        wrap_call(&self.layer.app, request, |request, detach| {
            serve_request(layer, inner, request, applies, detach)
        })
    }
}

/// Returns the response of `inner`, a replay or a refusal.
async fn serve_request<S, R>(
    layer: Arc<MiddlewareLayer>,
    mut inner: S,
    request: Request<Body>,
    applies: bool,
    detach: DetachHandle,
) -> Result<Response<Body>, S::Error>
where
    S: Service<Request<Body>, Response = Response<R>>,
    R: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let ((mut parts, mut body), policy) = (request.into_parts(), layer.rules.policy);
    let submission = parts
        .extensions
        .get_or_insert_with(Submission::detached)
        .clone();
    let context = match layer.app.get_context() {
        Ok(context) => context,
        Err(fix) => {
            let call = create_unguarded_call(policy, submission);
            return Ok(call
                .refuse(RefusalReason::Misconfigured(fix))
                .into_response());
        }
    };
    let call = match applies {
        true => {
            let max_body = policy.max_body.unwrap_or(context.settings.max_body);
            let hashed = policy
                .reads_body
                .then(|| hash_body(&parts, &mut body, max_body));
            (context.create_middleware_call(policy, &parts, hashed, submission)).await
        }
        false => create_unguarded_call(policy, submission),
    };
    let active = match context.admit(&call, &parts, &detach).await {
        Ok(active) => active,
        Err(response) => return Ok(response),
    };
    let origin = RedirectOrigin::new(&parts, policy);
    // Cloning is slow, and only these two need the request for a refusal after the handler.
    let head = (context.hooks.on_reject.is_some() || grpc::is_grpc(&parts)).then(|| parts.clone());
    let refuse = |refusal: Refusal| match &head {
        Some(head) => context.build_refusal(refusal, head),
        None => refusal.into_top_level().into_response(),
    };
    let request = Request::from_parts(parts, body);
    let result = active.run(pin!(async { inner.call(request).await })).await;
    match result.map(|it| it.map(|response| response.map(Body::new))) {
        Ok(Ok(response)) => {
            let result = context
                .finalize_inner_response(active, response, origin)
                .await;
            Ok(result.unwrap_or_else(refuse))
        }
        Ok(Err(error)) => {
            context.finalize_inner_error(active, 500).await;
            Err(error)
        }
        Err(refusal) => Ok(refuse(refusal)),
    }
}

impl fmt::Debug for MiddlewareLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MiddlewareLayer").finish_non_exhaustive()
    }
}
