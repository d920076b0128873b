//! actix-web's traits for the crate's public types.

use std::{
    convert::Infallible,
    future::{Ready, ready},
};

use actix_web::{
    FromRequest, HttpMessage, HttpRequest, HttpResponse, ResponseError, dev::Payload,
    http::StatusCode,
};

use super::translate::Actix;
use crate::{engine::Submission, refusal::Refusal, web::build_default_response};

impl FromRequest for Submission {
    type Error = Infallible;
    type Future = Ready<Result<Self, Infallible>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Ok(request
            .extensions_mut()
            .get_or_insert_with(Self::detached)
            .clone()))
    }
}

impl Refusal {
    /// The status of the default response, as actix-web's type.
    #[must_use]
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(Self::status_code(self)).unwrap_or(StatusCode::CONFLICT)
    }
}

impl ResponseError for Refusal {
    fn status_code(&self) -> StatusCode {
        self.status()
    }

    fn error_response(&self) -> HttpResponse {
        build_default_response::<Actix>(self)
    }
}
