//! The actix-web adapter. It only translates between actix-web's types and the rules in `web`.

pub mod attribute;
mod builder;
mod context;
mod conversions;
pub mod middleware;
mod provider;
mod translate;
