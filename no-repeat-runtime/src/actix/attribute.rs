//! What the attribute's expansion calls. Little of it is generic, so a handler adds little code.

use std::{
    convert::Infallible,
    future::{Ready, poll_fn, ready},
    marker::PhantomData,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use actix_web::{
    FromRequest, HttpMessage, HttpRequest, HttpResponse, Responder, body::BoxBody, dev::Payload,
};

use super::{
    context::{create_context, find_guard, hash_payload},
    translate::spawn_detached,
};
use crate::{
    arguments::ArgumentReceiver,
    engine::ConnectionRequest,
    policy::extractor_flags::READS_BODY,
    web::{
        DetachHandle, DetachOnDrop, RequestBody,
        attribute::{self, AttributeRequest, GuardedFuture, serve_handler},
    },
};

const NO_GUARD: &str = "the app has no guard: build one with \
    `let guard = NoRepeat::builder(store).build();` and add `.app_data(guard.clone())` to the `App`";

type ResponseFuture = dyn Future<Output = HttpResponse>;

/// A guarded handler's first argument. It claims nothing, because a later extractor may fail.
///
/// `FLAGS` are the policy's `extractor_flags`. A `MAX_BODY` of zero selects the guard's setting.
pub struct GuardExtractor<const FLAGS: u32, const MAX_BODY: usize>(
    HttpRequest,
    Option<RequestBody<Payload>>,
);

impl<const FLAGS: u32, const MAX_BODY: usize> FromRequest for GuardExtractor<FLAGS, MAX_BODY> {
    type Error = Infallible;
    type Future = Ready<Result<Self, Infallible>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let body = (FLAGS & READS_BODY != 0).then(|| {
            let max_body = match MAX_BODY {
                0 => find_guard(request).map_or(0, |guard| guard.0.http.max_body),
                _ => MAX_BODY,
            };
            hash_payload(request, payload, max_body)
        });
        ready(Ok(Self(request.clone(), body)))
    }
}

impl<const FLAGS: u32, const MAX_BODY: usize> GuardExtractor<FLAGS, MAX_BODY> {
    /// Runs `handler` if the request is accepted.
    pub fn run<F>(
        self,
        arguments: ArgumentReceiver<()>,
        connection: ConnectionRequest,
        handler: F,
    ) -> GuardedFuture<ResponseFuture, F::Output>
    where
        F: Future<Output: ActixResponse> + 'static,
    {
        GuardedFuture(
            start_request(self.0, self.1, arguments, connection, Box::pin(handler)),
            PhantomData,
        )
    }
}

fn start_request(
    request: HttpRequest,
    body: Option<RequestBody<Payload>>,
    arguments: ArgumentReceiver<()>,
    connection: ConnectionRequest,
    mut handler: Pin<Box<dyn ErasedHandler>>,
) -> DetachOnDrop<ResponseFuture> {
    let (submission, detach) = {
        let extensions = request.extensions();
        (
            extensions.get().cloned(),
            extensions
                .get::<DetachHandle>()
                .cloned()
                .unwrap_or_default(),
        )
    };
    let handle = detach.clone();
    let future = async move {
        let parts = AttributeRequest {
            request: &request,
            body,
            submission,
            detach: &detach,
            context: find_guard(&request)
                .map(|guard| create_context(guard, &request))
                .ok_or(NO_GUARD),
            arguments,
            connection,
        };
        let handler = pin!(poll_fn(|context| handler
            .as_mut()
            .poll_response(context, &request)));
        serve_handler(parts, handler).await
    };
    DetachOnDrop::new(Box::pin(future), handle, spawn_detached)
}

/// What a guarded handler returns.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an actix-web response",
    label = "this attribute is for actix-web handlers, which return a `Responder`",
    note = "on axum, import it from `no_repeat_runtime::axum`; on a plain function, add `guard = …`"
)]
pub trait ActixResponse {
    /// The response, which also tells whether the handler returned an `Err`.
    fn into_actix_response(self, request: &HttpRequest) -> HttpResponse;
}

#[diagnostic::do_not_recommend]
impl<T: Responder> ActixResponse for T {
    #[inline(never)]
    fn into_actix_response(self, request: &HttpRequest) -> HttpResponse {
        self.respond_to(request).map_into_boxed_body()
    }
}

/// A handler's future, with its type erased.
trait ErasedHandler {
    fn poll_response(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        request: &HttpRequest,
    ) -> Poll<HttpResponse>;
}

impl<F: Future<Output: ActixResponse>> ErasedHandler for F {
    fn poll_response(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        request: &HttpRequest,
    ) -> Poll<HttpResponse> {
        self.poll(context)
            .map(|output| output.into_actix_response(request))
    }
}

/// The response of a guarded handler that returns `T`.
pub type Guarded<T> = attribute::Guarded<HttpResponse, T>;

impl<T> Responder for Guarded<T> {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        self.0
    }
}
