//! `transaction` on SeaORM, diesel-async and tokio-postgres, each beside the hand-written pattern on
//! the same pool of ten. The hand-written handlers serve new keys only.

use actix_web::{HttpRequest, HttpResponse, web};
use diesel::{ExpressionMethods, QueryDsl};
use diesel_async::{
    AsyncConnection, AsyncPgConnection, RunQueryDsl,
    pooled_connection::{AsyncDieselConnectionManager, deadpool::Pool as DieselPool},
};
use no_repeat_runtime::{Store, no_repeat_commit};
use sea_orm::{
    ConnectionTrait, DatabaseConnection, DatabaseTransaction, DbBackend, Statement,
    TransactionTrait, Value,
};

use crate::{
    server::{BODY, bare, build_guard, get_key},
    sql_server::{INSERT_KEY, INSERT_ORDER, UPDATE_KEY},
};

async fn execute_on_sea_orm(tx: &DatabaseTransaction, sql: &str, values: Vec<Value>) {
    let statement = Statement::from_sql_and_values(DbBackend::Postgres, sql, values);
    assert_eq!(tx.execute_raw(statement).await.unwrap().rows_affected(), 1);
}

#[no_repeat_commit(mode = replay, transaction = tx)]
async fn sea_orm_guarded(tx: &DatabaseTransaction) -> HttpResponse {
    execute_on_sea_orm(tx, INSERT_ORDER, vec![]).await;
    bare().await
}

async fn sea_orm_by_hand(
    request: HttpRequest,
    pool: web::Data<DatabaseConnection>,
) -> HttpResponse {
    let (key, tx) = (get_key(&request), pool.begin().await.unwrap());
    execute_on_sea_orm(&tx, INSERT_KEY, vec![key.into()]).await;
    execute_on_sea_orm(&tx, INSERT_ORDER, vec![]).await;
    execute_on_sea_orm(&tx, UPDATE_KEY, vec![key.into(), BODY.as_bytes().into()]).await;
    tx.commit().await.unwrap();
    bare().await
}

diesel::table! {
    orders { id -> BigInt, cents -> BigInt, }
}
diesel::table! {
    idempotency (key) { key -> Text, status -> SmallInt, body -> Binary, }
}

async fn insert_on_diesel(tx: &mut AsyncPgConnection) {
    diesel::insert_into(orders::table)
        .values(orders::cents.eq(100))
        .execute(tx)
        .await
        .unwrap();
}

#[no_repeat_commit(mode = replay, transaction = tx)]
async fn diesel_guarded(tx: &mut AsyncPgConnection) -> HttpResponse {
    insert_on_diesel(tx).await;
    bare().await
}

async fn diesel_by_hand(
    request: HttpRequest,
    pool: web::Data<DieselPool<AsyncPgConnection>>,
) -> HttpResponse {
    let (key, mut connection) = (get_key(&request).to_owned(), pool.get().await.unwrap());
    let work = async |tx: &mut AsyncPgConnection| {
        let insert = diesel::insert_into(idempotency::table).values(idempotency::key.eq(&key));
        assert_eq!(insert.on_conflict_do_nothing().execute(tx).await?, 1);
        insert_on_diesel(tx).await;
        let record = (
            idempotency::status.eq(201),
            idempotency::body.eq(BODY.as_bytes()),
        );
        diesel::update(idempotency::table.find(&key))
            .set(record)
            .execute(tx)
            .await
    };
    AsyncPgConnection::transaction(&mut connection, work)
        .await
        .unwrap();
    bare().await
}

#[no_repeat_commit(mode = replay, transaction = tx)]
async fn tokio_postgres_guarded(tx: &deadpool_postgres::Client) -> HttpResponse {
    tx.execute(&tx.prepare_cached(INSERT_ORDER).await.unwrap(), &[])
        .await
        .unwrap();
    bare().await
}

async fn tokio_postgres_by_hand(
    request: HttpRequest,
    pool: web::Data<deadpool_postgres::Pool>,
) -> HttpResponse {
    let (key, mut client) = (get_key(&request), pool.get().await.unwrap());
    let tx = client.transaction().await.unwrap();
    let prepare = async |sql| tx.prepare_cached(sql).await.unwrap();
    assert_eq!(
        tx.execute(&prepare(INSERT_KEY).await, &[&key])
            .await
            .unwrap(),
        1
    );
    tx.execute(&prepare(INSERT_ORDER).await, &[]).await.unwrap();
    tx.execute(&prepare(UPDATE_KEY).await, &[&key, &BODY.as_bytes()])
        .await
        .unwrap();
    tx.commit().await.unwrap();
    bare().await
}

/// Connects each library to `url`, and returns what adds their routes.
pub async fn create_routes(url: &str) -> impl Fn(&mut web::ServiceConfig) + Clone + Send + use<> {
    use deadpool_postgres::{Manager, Pool, tokio_postgres::NoTls};
    let sea_orm = DatabaseConnection::from(sqlx::PgPool::connect(url).await.unwrap());
    let manager = AsyncDieselConnectionManager::<AsyncPgConnection>::new(url);
    let diesel = DieselPool::builder(manager).max_size(10).build().unwrap();
    let tokio_postgres = Pool::builder(Manager::new(url.parse().unwrap(), NoTls))
        .max_size(10)
        .build()
        .unwrap();
    let guards = [
        Store::from_pool(sea_orm.clone()),
        Store::from_pool(diesel.clone()),
        Store::from_pool(tokio_postgres.clone()),
    ]
    .map(build_guard);
    move |config| {
        config
            .app_data(web::Data::new(sea_orm.clone()))
            .app_data(web::Data::new(diesel.clone()))
            .app_data(web::Data::new(tokio_postgres.clone()));
        let routes = [
            (
                "/sea-orm",
                web::to(sea_orm_guarded),
                web::to(sea_orm_by_hand),
            ),
            (
                "/diesel-async",
                web::to(diesel_guarded),
                web::to(diesel_by_hand),
            ),
            (
                "/tokio-postgres",
                web::to(tokio_postgres_guarded),
                web::to(tokio_postgres_by_hand),
            ),
        ];
        for ((path, guarded, by_hand), guard) in routes.into_iter().zip(guards.clone()) {
            config.service(
                web::scope(path)
                    .app_data(guard)
                    .route("/no-repeat", guarded)
                    .route("/by-hand", by_hand),
            );
        }
    }
}
