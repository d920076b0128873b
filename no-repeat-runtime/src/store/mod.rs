//! Key storage. A store knows keys, values and TTLs, and nothing of requests.

mod backend;
mod client;
mod error;
mod handle;
mod key_store;
mod memory;
mod redis;
#[cfg(test)]
pub(crate) mod scripted;
#[cfg(feature = "_sql")]
pub(crate) mod sql;
mod timeout;

#[cfg(feature = "_sql")]
pub(crate) use self::timeout::{retry_until_timeout, run_with_timeout};
pub use self::{
    backend::Entry,
    error::{StoreError, StoreErrorKind},
    handle::Store,
    key_store::KeyStore,
    redis::{RedisCredentials, RedisStoreBuilder},
};
pub(crate) use self::{
    backend::{Action, BackendOptions, MAX_SMALL_VALUE, OwnerToken, Reply},
    client::StoreClient,
};
