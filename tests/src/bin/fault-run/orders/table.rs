//! The orders table. It has no unique constraint that could hide a second run.

use std::time::Duration;

use no_repeat_tests::{sql::Postgres, work::Work};
use sqlx::{PgConnection, PgPool, postgres::PgPoolOptions};

use super::history::Row;

const CREATE_TABLE: &str = "CREATE TABLE orders \
    (id bigserial PRIMARY KEY, user_id bigint, key bigint, attempt bigint, amount bigint)";
pub const INSERT_ORDER: &str =
    "INSERT INTO orders (user_id, key, attempt, amount) VALUES ($1, $2, $3, $4) RETURNING id";
pub const POOL_SIZE: usize = 16;
pub const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(1);

/// Starts a server that has the table.
pub async fn start_database() -> Postgres {
    let database = Postgres::start().await;
    database.run(CREATE_TABLE).await;
    database
}

/// Creates an app's pool.
pub fn create_pool(url: &str) -> PgPool {
    let options = PgPoolOptions::new().max_connections(POOL_SIZE as u32);
    let options = options.acquire_timeout(ACQUIRE_TIMEOUT);
    options.connect_lazy(url).unwrap()
}

/// The parameters of [`INSERT_ORDER`] for the request of `work`.
pub fn get_parameters(work: &Work, amount: i64) -> [i64; 4] {
    let [user, key, attempt] =
        ["x-user", "idempotency-key", "x-id"].map(|name| work.header(name).unwrap());
    [user, key, attempt, amount]
}

/// Runs [`INSERT_ORDER`], and returns the row's id.
pub async fn insert_order(
    connection: &mut PgConnection,
    parameters: [i64; 4],
) -> sqlx::Result<i64> {
    let query = (parameters.into_iter()).fold(sqlx::query_scalar(INSERT_ORDER), |query, value| {
        query.bind(value)
    });
    query.fetch_one(connection).await
}

/// Reads every row.
pub async fn read_rows(database: &Postgres) -> Vec<Row> {
    let select = "SELECT id, user_id, key, attempt, amount FROM orders ORDER BY id";
    let table = database.run(select).await;
    let rows = table.lines().map(|line| {
        let numbers: Vec<_> = line.split('|').map(|text| text.parse().unwrap()).collect();
        let [id, user, key, attempt, amount] = numbers.try_into().unwrap();
        Row {
            id,
            user,
            key,
            attempt,
            amount,
        }
    });
    rows.collect()
}
