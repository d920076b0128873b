//! The server on axum, with the names that the one on actix-web has.

mod builder;
mod handle;

use std::{
    convert::Infallible,
    pin::Pin,
    str::FromStr,
    sync::Arc,
    task::{Context, Poll},
};

pub use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, Query},
    response::Response as HttpResponse,
};
use axum::{
    body::{Body, HttpBody},
    extract::FromRequestParts,
};
use futures_util::{Stream, StreamExt};
use http::{request::Parts, response};
use http_body::{Frame, SizeHint};
use no_repeat_runtime::axum::MiddlewareLayer;
pub use no_repeat_runtime::axum::no_repeat_commit;
use tower_http::compression::CompressionLayer;

pub use self::{
    builder::Builder,
    handle::{Server, create_middleware, serve},
};
pub use crate::common::*;

/// Routes that send every path to this handler.
macro_rules! routes {
    ($handler:expr) => {
        |router: Router| {
            let router = router.route("/", axum::routing::any($handler));
            router.route("/{*path}", axum::routing::any($handler))
        }
    };
}

pub trait Routes: Fn(Router) -> Router + Clone + Send + 'static {}
impl<F: Fn(Router) -> Router + Clone + Send + 'static> Routes for F {}

/// The same routes under the middleware from `create`.
pub fn wrap(
    create: impl Fn() -> MiddlewareLayer + Clone + Send + 'static,
    routes: impl Routes,
) -> impl Routes {
    move |router| routes(router).layer(create())
}

/// Routes that send every path to [`Work`].
pub fn unguarded() -> impl Routes {
    routes!(async |work: Work| work.run().await)
}

/// `routes`, or in a middleware run their equivalent under the middleware with `options`.
pub fn select_form(routes: impl Routes + Copy, options: &'static str) -> impl Routes + Copy {
    move |router| match find_middleware_policy(options) {
        Some(policy) => enforce(policy, unguarded())(router),
        None => routes(router),
    }
}

/// The same routes under middleware that compresses responses.
pub fn compressed(routes: impl Routes) -> impl Routes {
    move |router| routes(router).layer(CompressionLayer::new())
}

/// The value of a request's header.
pub fn header<T: FromStr>(request: &Parts, name: &str) -> Option<T> {
    request.headers.get(name)?.to_str().ok()?.parse().ok()
}

/// A handler's argument.
#[derive(Debug)]
pub struct Work(pub Parts);

impl Work {
    pub fn counter(&self) -> Arc<InvocationCounter> {
        self.0
            .extensions
            .get::<Arc<InvocationCounter>>()
            .unwrap()
            .clone()
    }

    pub fn header<T: FromStr>(&self, name: &str) -> Option<T> {
        header(&self.0, name)
    }

    /// Responds as [`InvocationCounter::run`] says.
    pub async fn run(&self) -> HttpResponse {
        let (status, body) = self.counter().run(|name| self.header(name)).await;
        respond(status, &[], body)
    }
}

impl<S: Sync> FromRequestParts<S> for Work {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.clone()))
    }
}

/// A response with header lines such as `location: /orders/1`.
pub fn respond(status: u16, lines: &[&str], body: impl Into<Bytes>) -> HttpResponse {
    let mut response = HttpResponse::builder().status(status);
    for line in lines {
        let (name, value) = line.split_once(": ").unwrap();
        response = response.header(name, value);
    }
    response.body(body.into().into()).unwrap()
}

/// A 201 whose body is a stream, of a known `length` or not.
pub fn streamed(
    length: Option<u64>,
    chunks: impl Stream<Item = Bytes> + Send + 'static,
) -> HttpResponse {
    let body = Body::from_stream(chunks.map(Ok::<_, Infallible>));
    let response = HttpResponse::builder().status(201);
    response.body(Body::new(Measured(length, body))).unwrap()
}

/// A body that tells its length, if it has one.
struct Measured(Option<u64>, Body);

impl HttpBody for Measured {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.1).poll_frame(context)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

/// The status of a response as `is_failure` sees it.
pub fn status(response: &response::Parts) -> u16 {
    response.status.as_u16()
}
