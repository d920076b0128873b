//! One file for each database library: its `SqlConnection`, its pool and its transactions.

#[cfg(feature = "diesel-async")]
mod diesel_async;
#[cfg(all(
    feature = "sea-orm",
    any(feature = "postgres", feature = "mysql", feature = "sqlite")
))]
mod sea_orm;
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
mod sqlx;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;

#[cfg(all(
    feature = "sea-orm",
    not(any(feature = "postgres", feature = "mysql", feature = "sqlite"))
))]
compile_error!(
    "the feature `sea-orm` of no-repeat-runtime also needs `postgres`, `mysql` or `sqlite`"
);

/// Completes when `pool` is closed. deadpool has no event for that.
#[cfg(any(feature = "diesel-async", feature = "tokio-postgres"))]
async fn poll_until_closed<M: deadpool::managed::Manager>(pool: &deadpool::managed::Pool<M>) {
    while !pool.is_closed() {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
}
