//! tokio-postgres with deadpool-postgres.

use deadpool_postgres::{
    Client, Manager, Pool,
    tokio_postgres::{self, NoTls},
};
use no_repeat_tests::sql::Postgres;

use crate::{
    handler::{self, INSERT_ORDER, TestTransaction},
    server::*,
};

type Db = sqlx::Postgres;
type AppPool = Pool;

async fn connect_app_pool(url: &str, size: u32) -> AppPool {
    let pool = Pool::builder(Manager::new(url.parse().unwrap(), NoTls))
        .max_size(size as usize)
        .build()
        .unwrap();
    // All are opened here, because a connection ends with the runtime that has opened it.
    futures_util::future::try_join_all((0..size).map(|_| pool.get()))
        .await
        .unwrap();
    pool
}

impl TestTransaction for &Client {
    async fn run_ignoring_error(&mut self, sql: &str) {
        let _ = self.batch_execute(sql).await;
    }

    async fn insert_in_nested_transaction(&mut self, commits: bool) {
        let end = if commits { "RELEASE" } else { "ROLLBACK TO" };
        let sql = format!("SAVEPOINT nested; {INSERT_ORDER}; {end} nested");
        self.batch_execute(&sql).await.unwrap();
    }

    async fn leave_nested_transaction_open(&mut self) {
        self.batch_execute("SAVEPOINT nested").await.unwrap();
    }
}

macro_rules! order_routes {
    ($($options:tt)*) => { order_routes_with!(&deadpool_postgres::Client, $($options)*) };
}

#[path = "../suite/shared/transactions/cases.rs"]
#[allow(clippy::duplicate_mod)]
mod cases;
#[path = "../suite/shared/transactions/postgres_cases.rs"]
#[allow(clippy::duplicate_mod)]
mod postgres_cases;

cancellation_test!(&deadpool_postgres::Client);

#[actix_web::test]
async fn call_takes_three_round_trips_with_one_of_its_own() {
    #[no_repeat_commit(guard = guard, group = "a", key = id, mode = replay, transaction = tx)]
    async fn order(guard: &NoRepeat, id: u32, tx: &tokio_postgres::Client) -> anyhow::Result<()> {
        Ok(tx.batch_execute(INSERT_ORDER).await?)
    }

    let server = Postgres::start().await;
    let relay = Relay::start(server.port);
    let pools = cases::open_pools(&server.url_at(relay.port), 1).await;
    let guard = NoRepeat::builder(Store::from_pool(pools.app.clone())).build();
    // The first calls prepare statements and check the role.
    for id in 0..20 {
        order(&guard, id).await.unwrap();
    }
    let initial_count = relay.round_trips();
    for id in 20..120 {
        order(&guard, id).await.unwrap();
    }
    // The sweeper adds a few.
    let round_trip_count = relay.round_trips() - initial_count;
    assert!((300..320).contains(&round_trip_count), "{round_trip_count}");
    assert_eq!(cases::take_order_count(&pools).await, 120);
}
