//! Decides which requests a middleware guards, and derives their keys before any extractor runs.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::Stream;

use super::{
    body::RequestBody,
    context::AppContext,
    framework::{Framework, ResponseBody},
    grpc,
    head::Head,
    response::{RedirectOrigin, SplitResponse},
};
use crate::{
    arguments::CallArguments,
    engine::{ActiveCall, Call, ConnectionRequest, KeyResolution, Submission},
    policy::{GUARDED_METHODS, Policy, ResolvedPolicy, Target},
    refusal::Refusal,
    telemetry,
};

const NO_GRPC_METHODS: &str = "a gRPC call has `idempotency-key` metadata, but runs unguarded: name \
    the unary methods with `grpc_methods` on the middleware";

type Predicate<R> = Arc<dyn Fn(&R) -> bool + Send + Sync>;

/// One middleware's options. `R` is the framework's request.
pub(crate) struct MiddlewareRules<R> {
    pub policy: &'static ResolvedPolicy,
    methods: Vec<String>,
    /// The paths of the guarded gRPC methods, without their leading slash.
    grpc_methods: Vec<String>,
    exclusions: Vec<Predicate<R>>,
}

impl<R> Clone for MiddlewareRules<R> {
    fn clone(&self) -> Self {
        Self {
            policy: self.policy,
            methods: self.methods.clone(),
            grpc_methods: self.grpc_methods.clone(),
            exclusions: self.exclusions.clone(),
        }
    }
}

impl<R: Head> MiddlewareRules<R> {
    /// The default rules for `policy`.
    pub fn new(policy: Policy) -> Self {
        Self {
            policy: policy.resolve_at_run_time(Target::Middleware),
            methods: GUARDED_METHODS.map(String::from).into(),
            grpc_methods: Vec::new(),
            exclusions: Vec::new(),
        }
    }

    /// Replaces the guarded HTTP methods.
    pub fn set_methods(&mut self, methods: impl IntoIterator<Item: AsRef<str>>) {
        let methods = methods.into_iter();
        self.methods = methods.map(|it| it.as_ref().to_ascii_uppercase()).collect();
    }

    /// Adds guarded gRPC methods.
    #[cfg(feature = "tonic")]
    pub fn add_grpc_methods(&mut self, paths: impl IntoIterator<Item: AsRef<str>>) {
        let paths = paths.into_iter();
        (self.grpc_methods).extend(paths.map(|it| it.as_ref().trim_start_matches('/').into()));
    }

    /// Lets the requests that satisfy `is_excluded` pass.
    pub fn add_exclusion(&mut self, is_excluded: impl Fn(&R) -> bool + Send + Sync + 'static) {
        self.exclusions.push(Arc::new(is_excluded));
    }

    /// Whether `request` needs a key.
    pub fn applies_to(&self, request: &R) -> bool {
        let method = request.method();
        if !self.methods.iter().any(|it| it == method)
            || (method == "GET" && request.has_header("upgrade"))
            || (grpc::is_grpc(request) && !self.names_grpc_method(request))
            || self.exclusions.iter().any(|it| it(request))
        {
            return false;
        }
        let omits_key =
            self.policy.key.is_idempotency_key_optional() && !request.has_idempotency_key();
        if omits_key {
            telemetry::count_outcome(self.policy.handler, "unguarded", "");
        }
        !omits_key
    }

    /// Only the application knows which methods are unary. Buffering a stream would hang it.
    fn names_grpc_method(&self, request: &R) -> bool {
        if self.grpc_methods.is_empty() && request.has_idempotency_key() {
            telemetry::log_misconfiguration(self.policy.handler, NO_GRPC_METHODS);
        }
        let path = request.path();
        (self.grpc_methods.iter()).any(|it| it == path.trim_start_matches('/'))
    }
}

/// A request that no rule guards, below another middleware. Its call releases the outer key.
pub(crate) fn create_unguarded_call(
    policy: &'static ResolvedPolicy,
    submission: Submission,
) -> Call {
    let connection = ConnectionRequest::default();
    Call::new(
        policy,
        KeyResolution::Unguarded,
        connection,
        Some(submission),
    )
}

impl<F: Framework> AppContext<'_, F> {
    /// The call of a request that a middleware guards. `body` is `None` if the body does not count.
    pub(crate) async fn create_middleware_call<S, E>(
        &self,
        policy: &'static ResolvedPolicy,
        request: &F::Request,
        body: Option<RequestBody<S>>,
        submission: Submission,
    ) -> Call
    where
        S: Stream<Item = Result<Bytes, E>> + Unpin,
    {
        let arguments = CallArguments::new(policy);
        let resolution = match self.start_key(request, &arguments) {
            Ok(partial_key) => {
                let limit = self.engine.settings.get_max_hold_or_default();
                let content = match &body {
                    Some(body) => body.digest_prefix(self.settings, limit).await,
                    None => Ok(None),
                };
                match content {
                    // Without its body, the key of an open stream would be that of every other.
                    Ok(None) if policy.key.has_body => KeyResolution::Unguarded,
                    content => self.finish_key(request, &arguments, partial_key, content),
                }
            }
            Err(resolution) => resolution,
        };
        body.iter().for_each(RequestBody::stop_hashing);
        Call::new(
            policy,
            resolution,
            ConnectionRequest::default(),
            Some(submission),
        )
    }

    /// Like `finalize`, for a response that has passed through inner middleware.
    pub(crate) async fn finalize_inner_response(
        &self,
        active: ActiveCall<'_>,
        response: F::Response,
        origin: Option<RedirectOrigin>,
    ) -> Result<F::Response, Refusal> {
        let mut response = SplitResponse::<F>::new(response);
        if response.may_be_buffered(active.get_replay_request().is_some()) {
            response = Box::pin(response.buffer_body(self.engine.settings.max_response)).await;
        }
        self.finalize(active, response, origin).await
    }

    /// Finalizes the key of a request whose inner service has returned an error with `status`.
    pub(crate) async fn finalize_inner_error(&self, active: ActiveCall<'_>, status: u16) {
        let response = SplitResponse {
            parts: F::create_parts(status, true),
            body: ResponseBody::Complete(Bytes::new()),
        };
        let _ = self.finalize(active, response, None).await;
    }
}
