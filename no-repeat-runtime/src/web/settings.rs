//! The guard's settings for HTTP. The builder documents each.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use super::address::Proxies;

/// See the module.
pub(crate) struct HttpSettings {
    pub proxies: Proxies,
    pub max_body: usize,
    pub max_bodies: usize,
    pub body_timeout: Duration,
    pub problem_type_prefix: Option<String>,
    /// How much of `max_bodies` is in use.
    pub buffered_bytes: Arc<AtomicUsize>,
    /// [`Hooks::get_flags`](super::Hooks::get_flags) of the builder's closures.
    #[cfg_attr(not(feature = "axum"), allow(dead_code))]
    pub builder_hook_flags: u8,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            proxies: Proxies::default(),
            max_body: 16 << 20,
            max_bodies: 256 << 20,
            body_timeout: Duration::from_secs(30),
            problem_type_prefix: None,
            buffered_bytes: Arc::default(),
            builder_hook_flags: 0,
        }
    }
}
