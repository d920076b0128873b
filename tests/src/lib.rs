//! Fixtures for the suites, the fault run and the benchmarks: real servers on free loopback ports,
//! a relay that breaks their links, and an HTTP client that sends exactly what it is told to.

pub mod client;
pub mod policy;
pub mod process;
pub mod proxy;
pub mod redis;
pub mod relay;
pub mod sql;
#[cfg(test)]
mod tests;
pub mod topology;
pub mod work;

use std::time::{Duration, Instant};

pub use tokio::time::sleep;

/// A duration of `count` milliseconds.
#[must_use]
pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Polls until `condition` is true, and returns how long that took.
///
/// # Panics
/// After 30 s.
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) -> Duration {
    let start = Instant::now();
    while !condition().await {
        assert!(
            start.elapsed().as_secs() < 30,
            "timed out after 30 s waiting until {description}"
        );
        sleep(ms(10)).await;
    }
    start.elapsed()
}

/// Compiles and runs the Rust snippets of these pages as doctests.
macro_rules! snippets {
    ($($name:ident: $page:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../", $page))]
        mod $name {}
    )*};
}

snippets! {
    readme: "README.md",
    readme_zh_cn: "README.zh-CN.md",
    choosing: "docs/choosing.md",
    axum_page: "docs/axum.md",
    exactly_once: "docs/exactly-once.md",
    functions: "docs/functions.md",
    java: "docs/java.md",
    middleware: "docs/middleware.md",
    steps: "docs/steps.md",
    stores: "docs/stores.md",
    production: "docs/production.md",
    redis_page: "docs/redis.md",
    testing: "docs/testing.md",
}
