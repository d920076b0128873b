//! The guard's builder and the layer's closures as one chain, as they are on actix-web.

#![allow(dead_code, reason = "any shared test may use any setting")]

use std::time::Duration;

use http::{request::Parts, response};
use no_repeat_runtime::{
    IpNet, NoRepeat, OnStoreError,
    axum::{NoRepeatLayer, Refusal},
};

use super::HttpResponse;

pub struct Builder {
    guard: no_repeat_runtime::Builder,
    closures: Vec<Box<dyn FnOnce(NoRepeatLayer) -> NoRepeatLayer>>,
}

impl From<no_repeat_runtime::Builder> for Builder {
    fn from(guard: no_repeat_runtime::Builder) -> Self {
        let closures = Vec::new();
        Self { guard, closures }
    }
}

macro_rules! settings {
    ($($name:ident: $value:ty,)*) => {$(
        pub fn $name(mut self, value: $value) -> Self {
            self.guard = self.guard.$name(value);
            self
        }
    )*};
}

macro_rules! closures {
    ($($name:ident$(<$id:ident>)?: ($($input:ty),*) -> $output:ty,)*) => {$(
        pub fn $name$(<$id: ToString>)?(
            mut self,
            closure: impl Fn($($input),*) -> $output + Send + Sync + 'static,
        ) -> Self {
            self.closures.push(Box::new(|layer| layer.$name(closure)));
            self
        }
    )*};
}

#[expect(clippy::wrong_self_convention, reason = "the names are the runtime's")]
impl Builder {
    settings! {
        prefix: impl Into<String>,
        timeout: Duration,
        lease: Duration,
        max_hold: Duration,
        max_response: usize,
        on_store_error: OnStoreError,
        report_only: bool,
        wait_for_replicas: bool,
        trusted_proxies: impl IntoIterator<Item = IpNet>,
        forwarding_header: impl AsRef<str>,
        max_body: usize,
        max_bodies: usize,
        body_timeout: Duration,
        encrypt_records: no_repeat_runtime::Keyring,
        problem_type_prefix: impl Into<String>,
    }

    closures! {
        user_id<T>: (&Parts) -> Option<T>,
        session<T>: (&Parts) -> Option<T>,
        tenant<T>: (&Parts) -> Option<T>,
        is_failure: (&response::Parts, Option<&[u8]>) -> bool,
        on_reject: (&Parts, &Refusal) -> HttpResponse,
    }

    pub fn database(mut self, pool: impl SqlPool) -> Self {
        self.guard = pool.add_to(self.guard);
        self
    }

    pub fn build(self) -> NoRepeat {
        self.guard.build()
    }

    /// The guard, and its layer with the closures.
    pub fn build_layer(self) -> (NoRepeat, NoRepeatLayer) {
        let (guard, closures) = (self.guard.build(), self.closures.into_iter());
        let layer = closures.fold(guard.layer(), |layer, add| add(layer));
        (guard, layer)
    }
}

/// What `database` takes. The runtime's own bound has no public name.
pub trait SqlPool {
    fn add_to(self, guard: no_repeat_runtime::Builder) -> no_repeat_runtime::Builder;
}

macro_rules! pools {
    ($($pool:ty),*) => {$(
        impl SqlPool for $pool {
            fn add_to(self, guard: no_repeat_runtime::Builder) -> no_repeat_runtime::Builder {
                guard.database(self)
            }
        }
    )*};
}

pools!(sqlx::PgPool, sqlx::MySqlPool, sqlx::SqlitePool);
