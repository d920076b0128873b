//! sqlx on PostgreSQL. The targets `suite` and `axum` run its other cases.

use crate::handler;

type Db = sqlx::Postgres;
type AppPool = sqlx::PgPool;

use self::cases::connect_sqlx_pool as connect_app_pool;

macro_rules! order_routes {
    ($($options:tt)*) => { order_routes_with!(&mut sqlx::PgConnection, $($options)*) };
}

#[path = "../suite/shared/transactions/cases.rs"]
#[allow(clippy::duplicate_mod, dead_code)]
mod cases;

cancellation_test!(&mut sqlx::PgConnection);
