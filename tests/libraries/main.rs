//! The transaction cases and the store on each database library, from one source.

#[macro_use]
#[path = "../suite/common.rs"]
#[allow(dead_code, unused_macros, unused_imports)]
mod common;
#[macro_use]
#[path = "../suite/server.rs"]
#[allow(dead_code, unused_imports)]
mod server;
#[macro_use]
#[path = "../suite/shared/transactions/handler.rs"]
mod handler;
#[macro_use]
mod cancellation;

mod diesel_async;
mod sea_orm;
mod sqlx_postgres;
mod steps;
mod tokio_postgres;
