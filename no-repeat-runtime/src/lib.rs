//! Stops an actix-web handler from running twice for a double click or a retry.
//!
//! ```no_run
//! use actix_web::{App, HttpResponse, HttpServer, post, web};
//! use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};
//!
//! #[post("/orders")]
//! #[no_repeat_commit(expire = 10)]
//! async fn create_order(order: web::Json<serde_json::Value>) -> HttpResponse {
//!     HttpResponse::Created().json(order)
//! }
//!
//! #[actix_web::main]
//! async fn main() -> std::io::Result<()> {
//!     let guard = NoRepeat::builder(Store::redis("redis://127.0.0.1")?).build();
//!     let shutdown = guard.shutdown_signal();
//!     HttpServer::new(move || App::new().app_data(guard.clone()).service(create_order))
//!         .shutdown_signal(shutdown)
//!         .bind("127.0.0.1:8080")?
//!         .run()
//!         .await
//! }
//! ```
//!
//! [`no_repeat_commit`] lists the options, [`Builder`] the app's settings and [`Store`] the
//! stores. The same attribute guards axum handlers and plain async functions. A [`Policy`] guards a
//! whole router as middleware, and a [`Submission`] runs steps.
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | `actix`, on by default | actix-web handlers |
//! | `axum` | axum handlers, in the module `axum` |
//! | `sentinel`, `cluster` | `Store::sentinel` and `Store::cluster`, and their pools in `Store::from_pool` |
//! | `tls` | `rediss://` URLs, through rustls |
//! | `postgres`, `mysql`, `sqlite` | `transaction`, and sqlx pools in `Store::from_pool` |
//! | `sea-orm` with one of those, `diesel-async`, `tokio-postgres` | the same for these libraries |
//! | `sea-orm`, `diesel-async`, `tokio-postgres` | the same for those libraries |
//! | `tonic` | the middleware on gRPC methods |
//! | `utoipa`, `aide` | the header and the refusals in an OpenAPI document |
//! | `encryption` | encrypted records |
//! | `testing` | the conformance suite for a [`KeyStore`] |
//! | `metrics` | counters and timings, through the `metrics` crate |

#![cfg_attr(docsrs, feature(doc_cfg))]
// Plain functions use only some of the rules.
#![cfg_attr(not(feature = "_http"), allow(dead_code, unused_imports))]

// Each group imports only from itself and from the groups below it.

#[cfg(feature = "actix")]
mod actix;
#[cfg(feature = "axum")]
pub mod axum;
mod function;
#[cfg(all(fuzzing, feature = "_http"))]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(any(feature = "aide", feature = "utoipa"))]
mod openapi;
#[cfg(feature = "testing")]
pub mod testing;

mod admin;
mod builder;
mod health;
mod key_query;
mod lock;
mod no_repeat;
mod shutdown;

#[cfg(feature = "_http")]
mod web;

mod arguments;
mod status;

mod engine;

mod steps;

mod lease;
#[cfg(feature = "_sql")]
mod transaction;

mod key_request;
mod refusal;
mod running_keys;
mod settings;
mod stored_value;

mod policy;
mod record;

mod store;

mod background;
mod call_scope;
mod key;
mod keyed_mutex;
mod telemetry;
mod worker_shared;

#[cfg(feature = "_http")]
pub use ipnet::IpNet;
#[doc = include_str!("reference.md")]
pub use no_repeat_macro::no_repeat_commit;

#[cfg(feature = "actix")]
pub use crate::actix::middleware::{Middleware, MiddlewareService};
#[cfg(feature = "utoipa")]
pub use crate::openapi::IdempotencyKeyHeader;
#[cfg(feature = "encryption")]
pub use crate::record::Keyring;
#[cfg(feature = "_sql")]
pub use crate::store::sql::{
    SqlConnection, SqlDialect, SqlParameter, SqlPool, SqlRow, SqlRows, SqlStatement,
};
pub use crate::{
    admin::{ForgetError, KeyState},
    builder::Builder,
    engine::Submission,
    function::detect_replay,
    key_query::KeyQuery,
    lock::Lock,
    no_repeat::NoRepeat,
    policy::{KeyPart, OnFailure, OnMissing, OnStoreError, Policy},
    refusal::{Refusal, RefusalKind},
    store::{
        Entry, KeyStore, RedisCredentials, RedisStoreBuilder, Store, StoreError, StoreErrorKind,
    },
};

/// For generated code only. It changes with every version of the macro.
#[doc(hidden)]
pub mod __private {
    #[cfg(feature = "actix")]
    pub use crate::actix::attribute as actix;
    #[cfg(feature = "axum")]
    pub use crate::axum::attribute as axum;
    pub use crate::{
        arguments::open_argument_channel,
        engine::ConnectionRequest,
        function::{CodecFor, clone_guard, run_function},
        key::probe::{AsIdentity, AsValue, Probe},
        policy::{Mode, ResolvedPolicy, Target},
    };
}

/// Property tests are seeded and quick.
#[cfg(test)]
fn get_seeded_config() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
