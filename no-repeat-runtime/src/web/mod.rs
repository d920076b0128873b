//! The rules for HTTP, on plain types.
//!
//! A web framework's adapter implements [`Framework`]. [`identify`] then derives a request's key,
//! [`context`] passes the request through the engine, and [`response`] classifies its response.

mod address;
pub(crate) mod attribute;
mod body;
mod buffering;
mod caller;
mod content;
mod context;
mod cookie;
mod described_request;
mod detach;
mod forwarded;
mod framework;
pub(crate) mod grpc;
mod head;
mod hooks;
mod host;
mod identify;
mod last_chunk;
mod legacy;
mod middleware;
mod names;
mod refusal;
mod response;
mod settings;

#[cfg(feature = "axum")]
pub(crate) use self::{body::HashedBody, head::decode_path};
pub(crate) use self::{
    body::RequestBody,
    context::AppContext,
    described_request::DescribedRequest,
    detach::{DetachHandle, DetachOnDrop, DetachedRequest},
    framework::{Framework, ResponseBody, StreamItem},
    head::Head,
    hooks::{Hooks, create_identity_hook},
    last_chunk::LastChunkDelay,
    middleware::{MiddlewareRules, create_unguarded_call},
    refusal::build_default_response,
    response::RedirectOrigin,
    settings::HttpSettings,
};
