//! The form's pages. Their templates escape every value.

use actix_web::{HttpResponse, Result, error::ErrorInternalServerError, http::StatusCode};
use askama::Template;

use crate::order::{Invalid, NewOrder, Order};

#[derive(Template)]
#[template(path = "form.html")]
pub struct FormPage<'a> {
    pub sku: &'a str,
    pub quantity: &'a str,
    pub invalid: Option<Invalid>,
}

#[derive(Template)]
#[template(path = "placed.html")]
pub struct PlacedPage<'a> {
    pub placed: &'a Order,
    pub orders: &'a [Order],
}

/// What stands in for a form that has ordered.
#[derive(Template)]
#[template(path = "sent.html")]
pub struct SentPage<'a> {
    /// Its order, if that is this visitor's.
    pub placed: Option<&'a Order>,
    /// What a later submission of the form has asked for instead.
    pub not_ordered: Option<NewOrder>,
}

#[derive(Template)]
#[template(path = "error.html")]
pub struct ErrorPage<'a> {
    pub cause: &'a str,
    pub advice: &'a str,
    /// The address of the form that was sent, with its fields, if one was.
    pub form: Option<String>,
}

pub fn respond(status: StatusCode, page: &impl Template) -> Result<HttpResponse> {
    let html = page.render().map_err(ErrorInternalServerError)?;
    Ok(HttpResponse::build(status)
        .content_type("text/html; charset=utf-8")
        .body(html))
}
