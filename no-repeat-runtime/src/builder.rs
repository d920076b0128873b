//! The app's settings for its guard.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    engine::{Engine, StoreConfig},
    no_repeat::{GuardState, NoRepeat},
    policy::OnStoreError,
    settings::{Settings, clamp_ttl},
    shutdown,
    store::Store,
};

/// Sets up a [`NoRepeat`]. Every setting has a default.
#[must_use]
pub struct Builder {
    stores: StoreConfig,
    settings: Settings,
    #[cfg(feature = "_http")]
    pub(crate) http: crate::web::HttpSettings,
    /// The closures that see a request. Only the actix-web adapter knows their type.
    #[cfg(feature = "actix")]
    pub(crate) hooks: Option<Box<dyn std::any::Any + Send + Sync>>,
}

impl NoRepeat {
    /// Starts a guard that keeps its keys in `store`.
    pub fn builder(store: Store) -> Builder {
        Builder {
            stores: StoreConfig {
                previous_store: None,
                store,
                #[cfg(feature = "_sql")]
                database: None,
            },
            settings: Settings::default(),
            #[cfg(feature = "_http")]
            http: crate::web::HttpSettings::default(),
            #[cfg(feature = "actix")]
            hooks: None,
        }
    }
}

impl Builder {
    /// What every key starts with. The default is `no_repeat:`. Services that share a Redis and
    /// have routes in common need one each.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = prefix.into();
        self
    }

    /// The limit on one call to the store, connecting and retrying included. The default is 1 s.
    /// Time in which a handler blocks the worker does not count. A claim that waits for an unresponsive
    /// replica may take 1.5 times as long, so that its key is released when its client gets 503.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = clamp_ttl(timeout);
        self
    }

    /// The TTL of a running call's key, which is how long it outlives a crash, a pause or an outage.
    ///
    /// The default is 60 s, or twice Sentinel's `down-after-milliseconds` if that is longer. After
    /// that a retry runs, although the first call may have done part of its work.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = Some(clamp_ttl(lease));
        self
    }

    /// Cancels a handler or function that runs for longer than `max_hold`, and stops renewing a
    /// lock, which then reports `is_lost`.
    ///
    /// By default a call keeps its key for as long as it runs. Only a handler whose client has
    /// disconnected, a transaction that is idle and a shutdown are then limited, to 10 min.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.settings.max_hold = Some(clamp_ttl(max_hold));
        self
    }

    /// A store that the application used before this one. Each new key is also looked up there, so
    /// that a repeat that spans the move does not run. Remove it after the longest `expire`.
    pub fn previous_store(mut self, store: Store) -> Self {
        self.stores.previous_store = Some(store);
        self
    }

    /// Encrypts stored responses and values with `keyring`. Earlier plaintext records still replay.
    /// A record that cannot be decrypted gives 503, and never a second run.
    #[cfg(feature = "encryption")]
    pub fn encrypt_records(mut self, keyring: crate::record::Keyring) -> Self {
        self.settings.cipher.keyring = Some(Arc::new(keyring));
        self
    }

    /// The largest response body that `replay` keeps. The default is 1 MiB. A repeat of a request
    /// with a larger one gets `response_unavailable`, and does not run.
    pub fn max_response(mut self, bytes: usize) -> Self {
        self.settings.max_response = bytes;
        self
    }

    /// What happens when the store fails, unless the attribute says. The default is `Reject`.
    pub fn on_store_error(mut self, choice: OnStoreError) -> Self {
        self.settings.on_store_error = choice;
        self
    }

    /// With `true`, refusals and replays are only counted and logged, and every request runs. For
    /// trying a key on live traffic. The default is `false`.
    pub fn report_only(mut self, report_only: bool) -> Self {
        self.settings.report_only = report_only;
        self
    }

    /// Whether a handler starts only once the replicas of a Redis have its key. The default is
    /// `true`. With `false` each claim is a little faster, and a failover lets repeats run.
    pub fn wait_for_replicas(mut self, waits: bool) -> Self {
        self.settings.wait_for_replicas = waits;
        self
    }

    /// The pool for handlers with `transaction`. The default is the pool of an SQL store.
    #[cfg(feature = "_sql")]
    pub fn database(mut self, pool: impl Into<crate::SqlPool>) -> Self {
        self.stores.database = Some(pool.into());
        self
    }

    /// The name of the guard's SQL table, unquoted and case-sensitive. The default is
    /// `no_repeat_keys`. Keys in the previous table are not seen after a change.
    #[cfg(feature = "_sql")]
    pub fn table_name(mut self, name: impl Into<String>) -> Self {
        self.settings.table.name = name.into();
        self
    }

    /// The existing schema of that table, or on MySQL its database. The default is the one in which
    /// a new connection finds the table, or would create it.
    #[cfg(feature = "_sql")]
    pub fn table_schema(mut self, schema: impl Into<String>) -> Self {
        self.settings.table.schema = Some(schema.into());
        self
    }

    /// Builds the guard. It connects on first use.
    #[must_use]
    #[track_caller]
    pub fn build(self) -> NoRepeat {
        let engine = Arc::new(Engine::new(
            self.stores,
            self.settings,
            std::panic::Location::caller(),
        ));
        shutdown::register_engine(&engine);
        NoRepeat(Arc::new(GuardState {
            engine,
            #[cfg(feature = "_http")]
            http: self.http,
            #[cfg(feature = "actix")]
            hooks: self.hooks,
        }))
    }
}

/// Settings for HTTP.
#[cfg(feature = "_http")]
impl Builder {
    /// The proxies whose `X-Forwarded-For` is trusted. `[]` declares that there is none.
    ///
    /// By default nothing is declared: if a private peer then sends a forwarding header, `ip`
    /// answers 500 rather than guess.
    pub fn trusted_proxies(mut self, networks: impl IntoIterator<Item = ipnet::IpNet>) -> Self {
        self.http.proxies.trusted = Some(networks.into_iter().collect());
        self
    }

    /// The header in which the trusted proxies name the client: `forwarded`, or one with a single
    /// address such as `x-real-ip`. The default is `x-forwarded-for`.
    pub fn forwarding_header(mut self, name: impl AsRef<str>) -> Self {
        self.http.proxies.header = name.as_ref().to_ascii_lowercase();
        self
    }

    /// Makes the `type` of a problem response `prefix` followed by the refusal's code, such as
    /// `https://shop.example/errors#key_reused`. The default `type` is `about:blank`.
    pub fn problem_type_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.http.problem_type_prefix = Some(prefix.into());
        self
    }

    /// The most bytes of a request body that the guard holds in memory. The default is 16 MiB.
    ///
    /// Larger JSON, forms and compressed bodies are compared byte for byte. A larger body that no extractor reads
    /// before the handler starts (`web::Payload`, `Multipart`) gets 413.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.http.max_body = bytes;
        self
    }

    /// The most bytes that the guard holds of all such bodies together, beyond the first 64 KiB of
    /// each. The default is 256 MiB. A request that would pass it gets 503.
    pub fn max_bodies(mut self, bytes: usize) -> Self {
        self.http.max_bodies = bytes;
        self
    }

    /// How long the guard waits for more of such a body. The default is 30 s, and all of it must
    /// arrive within `max_hold`. A slower request gets 408.
    pub fn body_timeout(mut self, time: Duration) -> Self {
        self.http.body_timeout = clamp_ttl(time);
        self
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
