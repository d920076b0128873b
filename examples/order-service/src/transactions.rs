//! The handlers whose key is committed with their row, so that even a crash cannot part the two.

use std::num::NonZeroU32;

use actix_web::{HttpResponse, Result, middleware::from_fn, post, web};
use no_repeat_runtime::no_repeat_commit;
use serde::Deserialize;
use serde_json::json;

use crate::{
    auth::User,
    database::{Database, INSERT_ORDER, failure},
    demo::{Slowness, lose_answer},
    order::NewOrder,
};

pub fn routes(config: &mut web::ServiceConfig, database: &Database) {
    match database {
        Database::Sqlite(_) => config.service((sqlite::pay, sqlite::order)),
        Database::Postgres(_) => config.service((postgres::pay, postgres::order)),
    };
}

#[derive(Deserialize)]
struct Payment {
    amount: NonZeroU32,
}

/// The type of `tx` names the kind of database, and this service runs on two. An app with one
/// needs no macro: it writes its own connection type in place of `$Connection`.
macro_rules! handlers {
    ($Connection:ty) => {
        use super::*;

        /// A retry with the same `Idempotency-Key` gets the first response, and waits for it if
        /// the first request still runs.
        #[post("/payments")]
        #[no_repeat_commit(mode = replay, transaction = tx, wait = 30)]
        pub async fn pay(
            user: User,
            payment: web::Json<Payment>,
            tx: &mut $Connection,
        ) -> Result<HttpResponse> {
            let sql = r#"INSERT INTO payments ("user", amount) VALUES ($1, $2) RETURNING id"#;
            let id: i64 = sqlx::query_scalar(sql)
                .bind(&user.id)
                .bind(i64::from(payment.amount.get()))
                .fetch_one(&mut *tx)
                .await
                .map_err(failure)?;
            Ok(HttpResponse::Created().json(json!({ "id": id, "amount": payment.amount })))
        }

        /// The last choice on the page at `/`.
        #[post("/demo/transaction/{round}", wrap = "from_fn(lose_answer)")]
        #[no_repeat_commit(mode = replay, transaction = tx, wait = 30)]
        pub async fn order(
            user: User,
            slowness: web::Query<Slowness>,
            new_order: web::Json<NewOrder>,
            tx: &mut $Connection,
        ) -> Result<HttpResponse> {
            let new_order = new_order.checked()?;
            let id = sqlx::query_scalar(INSERT_ORDER)
                .bind(&user.id)
                .bind(&new_order.sku)
                .bind(new_order.quantity)
                .fetch_one(&mut *tx)
                .await
                .map_err(failure)?;
            // A crash during this wait takes the row back. On SQLite the wait also holds up every
            // other write, so a real handler keeps slow work out of its transaction.
            slowness.wait().await;
            Ok(HttpResponse::Created().json(new_order.with_id(id)))
        }
    };
}

mod sqlite {
    handlers!(sqlx::SqliteConnection);
}

mod postgres {
    handlers!(sqlx::PgConnection);
}
