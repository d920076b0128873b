//! axum's traits for the crate's public types.

use std::convert::Infallible;

use axum::{
    extract::FromRequestParts,
    response::{IntoResponse, Response},
};
use http::request::Parts;

use super::translate::Axum;
use crate::{engine::Submission, refusal::Refusal, web::build_default_response};

impl<S: Sync> FromRequestParts<S> for Submission {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(parts.extensions.get_or_insert_with(Self::detached).clone())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        build_default_response::<Axum>(&self)
    }
}
