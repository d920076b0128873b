//! Extractors and an error for the shared tests, each written for both frameworks.

use std::{
    convert::Infallible,
    fmt,
    future::{Ready, ready},
    sync::Mutex,
};

use actix_web::{FromRequest, HttpRequest, ResponseError, dev::Payload, error::ErrorUnauthorized};
use axum::{
    extract::FromRequestParts,
    response::{IntoResponse, Response},
};
use http::{StatusCode, request::Parts};

/// Refuses a request with `x-bad-login`.
pub struct Login;

impl FromRequest for Login {
    type Error = actix_web::Error;
    type Future = Ready<Result<Self, Self::Error>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let is_good = !request.headers().contains_key("x-bad-login");
        ready(is_good.then_some(Self).ok_or(ErrorUnauthorized("")))
    }
}

impl<S: Sync> FromRequestParts<S> for Login {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let is_good = !parts.headers.contains_key("x-bad-login");
        is_good.then_some(Self).ok_or(StatusCode::UNAUTHORIZED)
    }
}

/// The numbers of the permits that have been dropped, in order.
pub static DROPPED: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Tells when it is dropped.
pub struct Permit<const N: u8>;

impl<const N: u8> Drop for Permit<N> {
    fn drop(&mut self) {
        DROPPED.lock().unwrap().push(N);
    }
}

impl<const N: u8> FromRequest for Permit<N> {
    type Error = Infallible;
    type Future = Ready<Result<Self, Infallible>>;

    fn from_request(_: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Ok(Self))
    }
}

impl<S: Sync, const N: u8> FromRequestParts<S> for Permit<N> {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self)
    }
}

/// An error whose status, 303, is not one.
#[derive(Debug)]
pub struct BackToForm;

impl fmt::Display for BackToForm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("back to the form")
    }
}

impl ResponseError for BackToForm {
    fn status_code(&self) -> actix_web::http::StatusCode {
        actix_web::http::StatusCode::SEE_OTHER
    }
}

impl IntoResponse for BackToForm {
    fn into_response(self) -> Response {
        StatusCode::SEE_OTHER.into_response()
    }
}
