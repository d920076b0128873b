//! What the expansion calls.
//!
//! Only a handler's last argument may read the body, so the guard wraps that one.

use std::marker::PhantomData;

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, future::BoxFuture};
use http::request::Parts;

use super::{
    layer::LayerExtension,
    request_body::{DataFrames, hash_body},
    translate::{IsError, spawn_detached},
};
use crate::{
    arguments::ArgumentReceiver,
    engine::{ConnectionRequest, Submission},
    policy::extractor_flags::READS_BODY,
    web::{
        DetachHandle, DetachOnDrop, RequestBody,
        attribute::{self, AttributeRequest, GuardedFuture, serve_handler},
    },
};

const NO_LAYER: &str = "the router has no guard: build one with \
    `let guard = NoRepeat::builder(store).build();` and add `.layer(guard.layer())` after the routes";

/// A guarded handler's last argument, around the `T` that it had there. It claims nothing.
///
/// `FLAGS` are the policy's `extractor_flags`. A `MAX_BODY` of zero selects the guard's setting.
pub struct GuardExtractor<T, const FLAGS: u32, const MAX_BODY: usize>(pub GuardedRequest, pub T);

/// The request, as it was when the last extractor came to it.
pub struct GuardedRequest(Parts, Option<RequestBody<DataFrames>>);

/// Marks a `T` that does not read the body, and may leave extensions for the app's closures.
pub enum FromParts {}

/// Marks a `T` that reads the body.
pub enum FromBody {}

impl<S, T, const FLAGS: u32, const MAX_BODY: usize> FromRequest<S, FromParts>
    for GuardExtractor<T, FLAGS, MAX_BODY>
where
    S: Send + Sync,
    T: FromRequestParts<S>,
{
    type Rejection = T::Rejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, T::Rejection> {
        let (mut parts, mut body) = request.into_parts();
        let value = T::from_request_parts(&mut parts, state).await?;
        let body = (FLAGS & READS_BODY != 0)
            .then(|| hash_body(&parts, &mut body, get_max_body(&parts, MAX_BODY)));
        Ok(Self(GuardedRequest(parts, body), value))
    }
}

impl<S, T, const FLAGS: u32, const MAX_BODY: usize> FromRequest<S, FromBody>
    for GuardExtractor<T, FLAGS, MAX_BODY>
where
    S: Send + Sync,
    T: FromRequest<S>,
{
    type Rejection = T::Rejection;

    async fn from_request(request: Request, state: &S) -> Result<Self, T::Rejection> {
        let (mut parts, mut body) = request.into_parts();
        // The extractor gets a copy of the parts, and may ask that one for the submission.
        parts.extensions.get_or_insert_with(Submission::detached);
        let hashed = (FLAGS & READS_BODY != 0)
            .then(|| hash_body(&parts, &mut body, get_max_body(&parts, MAX_BODY)));
        let value = T::from_request(Request::from_parts(parts.clone(), body), state).await?;
        Ok(Self(GuardedRequest(parts, hashed), value))
    }
}

/// `own_limit`, or the guard's setting if that is zero.
fn get_max_body(parts: &Parts, own_limit: usize) -> usize {
    let extension = || parts.extensions.get::<LayerExtension>();
    match own_limit {
        0 => extension().map_or(0, |it| it.guard().0.http.max_body),
        own => own,
    }
}

type ResponseFuture = dyn Future<Output = Response> + Send;

impl GuardedRequest {
    /// Runs `handler` if the request is accepted. `is_err` looks at its result.
    pub fn run<F>(
        self,
        arguments: ArgumentReceiver<()>,
        connection: ConnectionRequest,
        handler: F,
        is_err: fn(&F::Output) -> bool,
    ) -> GuardedFuture<ResponseFuture, F::Output>
    where
        F: Future<Output: AxumResponse> + Send + 'static,
    {
        let handler = handler.map(move |output| {
            let (is_err, mut response) = (is_err(&output), output.into_axum_response());
            if is_err {
                response.extensions_mut().insert(IsError);
            }
            response
        });
        GuardedFuture(
            self.start(arguments, connection, handler.boxed()),
            PhantomData,
        )
    }

    fn start(
        self,
        arguments: ArgumentReceiver<()>,
        connection: ConnectionRequest,
        mut handler: BoxFuture<'static, Response>,
    ) -> DetachOnDrop<ResponseFuture> {
        let Self(parts, body) = self;
        let extension = parts.extensions.get::<LayerExtension>();
        let detach = extension.map_or_else(DetachHandle::default, |it| it.detach.clone());
        let handle = detach.clone();
        let future = async move {
            let extension = parts.extensions.get::<LayerExtension>().ok_or(NO_LAYER);
            let request = AttributeRequest {
                request: &parts,
                body,
                submission: parts.extensions.get().cloned(),
                detach: &detach,
                context: extension.and_then(LayerExtension::get_context),
                arguments,
                connection,
            };
            serve_handler(request, handler.as_mut()).await
        };
        DetachOnDrop::new(Box::pin(future), handle, spawn_detached)
    }
}

/// What a guarded handler returns.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an axum response",
    label = "this attribute is for axum handlers, which return an `IntoResponse`",
    note = "on actix-web, import it from `no_repeat_runtime` itself"
)]
pub trait AxumResponse {
    /// The response.
    fn into_axum_response(self) -> Response;
}

#[diagnostic::do_not_recommend]
impl<T: IntoResponse> AxumResponse for T {
    fn into_axum_response(self) -> Response {
        self.into_response()
    }
}

/// A handler's result. The expansion calls `is_err` on it, and method resolution picks the first of
/// the two below that fits.
pub struct Returned<'a, T>(pub &'a T);

impl<T, E> Returned<'_, Result<T, E>> {
    /// Whether it is an `Err`, which is a failure whatever its status.
    #[must_use]
    pub fn is_err(self) -> bool {
        self.0.is_err()
    }
}

/// For a result that is no `Result`.
pub trait NeverErr {
    /// It is not.
    fn is_err(&self) -> bool {
        false
    }
}

impl<T> NeverErr for Returned<'_, T> {}

/// The response of a guarded handler that returns `T`.
pub type Guarded<T> = attribute::Guarded<Response, T>;

impl<T> IntoResponse for Guarded<T> {
    fn into_response(self) -> Response {
        self.0
    }
}
