//! The pool and the `transaction` handler of each database library.

use actix_web::{Error, HttpResponse, Route, error::ErrorServiceUnavailable, web};
use clap::ValueEnum;
use deadpool_postgres::{Runtime, tokio_postgres::NoTls};
use diesel::{QueryableByName, sql_types::BigInt};
use diesel_async::{
    AsyncPgConnection, RunQueryDsl,
    pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool as DieselPool},
};
use no_repeat_runtime::{Store, no_repeat_commit};
use no_repeat_tests::work::Work;
use sea_orm::{ConnectionTrait, DatabaseTransaction, DbBackend, SqlxPostgresConnector, Statement};

use super::app::build_response;
use crate::orders::table::{self, ACQUIRE_TIMEOUT, INSERT_ORDER, POOL_SIZE, get_parameters};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Library {
    Sqlx,
    SeaOrm,
    DieselAsync,
    TokioPostgres,
}

impl Library {
    /// A store on this library's pool for `url`.
    pub fn create_store(self, url: &str) -> Store {
        match self {
            Self::Sqlx => Store::from_pool(table::create_pool(url)),
            Self::SeaOrm => {
                let pool = table::create_pool(url);
                Store::from_pool(SqlxPostgresConnector::from_sqlx_postgres_pool(pool))
            }
            Self::DieselAsync => {
                let manager = AsyncDieselConnectionManager::<AsyncPgConnection>::new(url);
                let builder = DieselPool::builder(manager).runtime(Runtime::Tokio1);
                let builder = builder
                    .max_size(POOL_SIZE)
                    .wait_timeout(Some(ACQUIRE_TIMEOUT));
                Store::from_pool(builder.build().unwrap())
            }
            Self::TokioPostgres => {
                let manager = deadpool_postgres::Manager::new(url.parse().unwrap(), NoTls);
                let builder = deadpool_postgres::Pool::builder(manager).runtime(Runtime::Tokio1);
                let builder = builder
                    .max_size(POOL_SIZE)
                    .wait_timeout(Some(ACQUIRE_TIMEOUT));
                Store::from_pool(builder.build().unwrap())
            }
        }
    }

    pub fn create_route(self) -> Route {
        match self {
            Self::Sqlx => web::to(order_with_sqlx),
            Self::SeaOrm => web::to(order_with_sea_orm),
            Self::DieselAsync => web::to(order_with_diesel_async),
            Self::TokioPostgres => web::to(order_with_tokio_postgres),
        }
    }
}

#[no_repeat_commit(mode = replay, transaction = tx)]
async fn order_with_sqlx(
    work: Work,
    amount: web::Json<i64>,
    tx: &mut sqlx::PgConnection,
) -> Result<HttpResponse, Error> {
    let row_id = table::insert_order(tx, get_parameters(&work, *amount)).await;
    Ok(build_response(&work, row_id.map_err(ErrorServiceUnavailable)?).await)
}

#[no_repeat_commit(mode = replay, transaction = tx)]
async fn order_with_sea_orm(
    work: Work,
    amount: web::Json<i64>,
    tx: &DatabaseTransaction,
) -> Result<HttpResponse, Error> {
    let values = get_parameters(&work, *amount).map(Into::into);
    let statement = Statement::from_sql_and_values(DbBackend::Postgres, INSERT_ORDER, values);
    let row = tx
        .query_one_raw(statement)
        .await
        .map_err(ErrorServiceUnavailable)?;
    Ok(build_response(&work, row.unwrap().try_get_by_index(0).unwrap()).await)
}

#[derive(QueryableByName)]
struct InsertedRow {
    #[diesel(sql_type = BigInt)]
    id: i64,
}

#[no_repeat_commit(mode = replay, transaction = tx)]
async fn order_with_diesel_async(
    work: Work,
    amount: web::Json<i64>,
    tx: &mut AsyncPgConnection,
) -> Result<HttpResponse, Error> {
    let query = diesel::sql_query(INSERT_ORDER).into_boxed();
    let parameters = get_parameters(&work, *amount).into_iter();
    let query = parameters.fold(query, |query, value| query.bind::<BigInt, _>(value));
    let row: InsertedRow = query
        .get_result(tx)
        .await
        .map_err(ErrorServiceUnavailable)?;
    Ok(build_response(&work, row.id).await)
}

#[no_repeat_commit(mode = replay, transaction = tx)]
async fn order_with_tokio_postgres(
    work: Work,
    amount: web::Json<i64>,
    tx: &deadpool_postgres::Client,
) -> Result<HttpResponse, Error> {
    let [user, key, attempt, amount] = get_parameters(&work, *amount);
    let row = tx
        .query_one(INSERT_ORDER, &[&user, &key, &attempt, &amount])
        .await;
    Ok(build_response(&work, row.map_err(ErrorServiceUnavailable)?.get(0)).await)
}
