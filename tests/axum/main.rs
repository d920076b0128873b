//! The guard on axum: the shared suite, and what only axum has.

#[macro_use]
#[path = "../suite/common.rs"]
mod common;
#[macro_use]
mod server;

mod bodies;
mod ecosystem;
mod grpc;
mod layer;
mod middleware;
mod mixed;
mod openapi;
mod router;
#[path = "../suite/shared/mod.rs"]
mod shared;
mod shutdown;
