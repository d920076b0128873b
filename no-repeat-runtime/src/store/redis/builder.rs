//! The public constructors of a Redis [`Store`].

use std::{error::Error, fmt, sync::Arc};

use futures_util::{FutureExt, TryFutureExt};

use super::{
    RedisBackend,
    connector::{Connector, Topology},
    dialer::{Dialer, RedisCredentials},
    url,
};
use crate::store::{error::StoreError, handle::Store};

/// Builds a Redis [`Store`] with settings that a URL cannot express.
///
/// ```
/// use no_repeat_runtime::{NoRepeat, RedisCredentials, RedisStoreBuilder};
///
/// let store = RedisStoreBuilder::server("redis://cache.internal")?
///     .credentials_provider(async || {
///         let password = std::fs::read_to_string("/run/secrets/redis")?;
///         std::io::Result::Ok(RedisCredentials::new("app", password.trim()))
///     })
///     .build();
/// let guard = NoRepeat::builder(store).build();
/// # std::io::Result::Ok(())
/// ```
#[must_use]
pub struct RedisStoreBuilder {
    topology: Topology,
    dialer: Dialer,
}

impl RedisStoreBuilder {
    /// The server of [`Store::redis`].
    ///
    /// # Errors
    /// As for [`Store::redis`].
    pub fn server(url: impl AsRef<str>) -> Result<Self, StoreError> {
        Ok(Self::new(Topology::Server(url::parse_url(url.as_ref())?)))
    }

    /// The primary of [`Store::sentinel`].
    ///
    /// # Errors
    /// As for [`Store::sentinel`].
    #[cfg(feature = "sentinel")]
    pub fn sentinel(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        name: impl Into<String>,
    ) -> Result<Self, StoreError> {
        let monitor = super::sentinel::SentinelMonitor::new(url::parse_urls(urls)?, name.into());
        Ok(Self::new(Topology::Sentinel(monitor)))
    }

    /// The Cluster of [`Store::cluster`].
    ///
    /// # Errors
    /// As for [`Store::cluster`].
    #[cfg(feature = "cluster")]
    pub fn cluster(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, StoreError> {
        let seeds = super::cluster::SeedNodes::from_urls(urls)?;
        Ok(Self::new(Topology::Cluster(seeds)))
    }

    fn new(topology: Topology) -> Self {
        let dialer = Dialer::default();
        Self { topology, dialer }
    }

    /// Gets the user name and the password from `provider` instead of the URL, for a password that
    /// expires or is rotated.
    ///
    /// It is called on the guard's background thread for each new connection, and up to 10 times a
    /// second for each worker during an outage. So it should cache a token that is costly to fetch,
    /// and must not block for long. Its error is logged, and must not contain the password.
    pub fn credentials_provider<F, E>(
        mut self,
        provider: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<RedisCredentials, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>> + 'static,
    {
        let provider = move || provider().map_err(Into::into).boxed();
        self.dialer.credentials_provider = Some(Arc::new(provider));
        self
    }

    /// Connects to `reachable` in place of the host and port that a Cluster node, a Sentinel
    /// primary or a replica is `announced` at. Call it once for each server that is behind NAT, or
    /// whose TLS certificate lacks its IP address.
    ///
    /// ```
    /// # #[cfg(feature = "cluster")] {
    /// let store = no_repeat_runtime::RedisStoreBuilder::cluster(["redis://cache.internal:8500"])?
    ///     .map_address(("10.0.0.4", 8500), ("cache.internal", 8500))
    ///     .map_address(("10.0.0.4", 8501), ("cache.internal", 8501))
    ///     .build();
    /// # }
    /// # std::io::Result::Ok(())
    /// ```
    pub fn map_address(mut self, announced: (&str, u16), reachable: (&str, u16)) -> Self {
        (self.dialer.address_map).insert(announced.into(), reachable.into());
        self
    }

    /// Creates the store. It opens no connection.
    #[must_use]
    pub fn build(self) -> Store {
        let connector = Arc::new(Connector::new(self.topology, self.dialer));
        Store::from_factory(move |options| {
            Arc::new(RedisBackend::new(Arc::clone(&connector), options))
        })
    }
}

impl fmt::Debug for RedisStoreBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStoreBuilder").finish_non_exhaustive()
    }
}

impl Store {
    /// One Redis or Valkey server, or a proxy: `redis://user:password@host:6379/0`,
    /// `unix:///run/redis.sock`, or with the `tls` feature
    /// `rediss://host?ssl_ca_certs=/etc/redis/ca.pem`.
    ///
    /// For a password that expires, use [`RedisStoreBuilder`].
    ///
    /// # Errors
    /// If the URL is malformed, has an unknown parameter, or names a file that cannot be read.
    pub fn redis(url: impl AsRef<str>) -> Result<Self, StoreError> {
        RedisStoreBuilder::server(url).map(RedisStoreBuilder::build)
    }

    /// The primary that the sentinels at `urls` monitor as `name`. The store follows failovers.
    ///
    /// The first URL's user, password, database and TLS settings also apply to the primary.
    /// A sentinel that rejects the password is queried without one.
    ///
    /// # Errors
    /// As for [`Store::redis`], or if `urls` is empty.
    #[cfg(feature = "sentinel")]
    pub fn sentinel(
        urls: impl IntoIterator<Item = impl AsRef<str>>,
        name: impl Into<String>,
    ) -> Result<Self, StoreError> {
        RedisStoreBuilder::sentinel(urls, name).map(RedisStoreBuilder::build)
    }

    /// A Redis Cluster, discovered through any of the nodes at `urls`.
    ///
    /// # Errors
    /// As for [`Store::redis`], or if `urls` is empty or their credentials differ.
    #[cfg(feature = "cluster")]
    pub fn cluster(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, StoreError> {
        RedisStoreBuilder::cluster(urls).map(RedisStoreBuilder::build)
    }
}

impl From<deadpool_redis::Pool> for Store {
    fn from(pool: deadpool_redis::Pool) -> Self {
        RedisStoreBuilder::new(Topology::ServerPool(pool)).build()
    }
}

#[cfg(feature = "sentinel")]
impl From<deadpool_redis::sentinel::Pool> for Store {
    fn from(pool: deadpool_redis::sentinel::Pool) -> Self {
        let monitor = super::sentinel_pool::SentinelPoolMonitor::new(pool);
        RedisStoreBuilder::new(Topology::SentinelPool(monitor)).build()
    }
}

#[cfg(feature = "cluster")]
impl From<deadpool_redis::cluster::Pool> for Store {
    fn from(pool: deadpool_redis::cluster::Pool) -> Self {
        RedisStoreBuilder::new(Topology::ClusterPool(pool)).build()
    }
}
