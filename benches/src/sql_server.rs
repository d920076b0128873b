//! One handler on PostgreSQL: in our transaction, and in the usual hand-written one, on the same pool.

use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, web};
use no_repeat_runtime::{Store, no_repeat_commit};
use sqlx::{PgConnection, PgPool, PgTransaction, query, query_scalar};

use crate::{
    checkout, libraries,
    server::{BODY, bare, build_guard, get_key, listen},
};

pub const TABLES: &str = "CREATE TABLE orders (id bigserial PRIMARY KEY, cents bigint NOT NULL);
    CREATE TABLE idempotency (key text COLLATE \"C\" PRIMARY KEY, status smallint, body bytea,
        created_at timestamptz NOT NULL DEFAULT now());
    CREATE TABLE expiring (key text COLLATE \"C\" PRIMARY KEY, body bytea, expires_at bigint);
    CREATE INDEX ON expiring (expires_at)";

pub const INSERT_ORDER: &str = "INSERT INTO orders (cents) VALUES (100)";
pub const INSERT_KEY: &str = "INSERT INTO idempotency (key) VALUES ($1) ON CONFLICT DO NOTHING";
pub const UPDATE_KEY: &str = "UPDATE idempotency SET status = 201, body = $2 WHERE key = $1";

/// `x-slow` makes it take that many milliseconds.
async fn work(request: &HttpRequest, connection: &mut PgConnection) -> HttpResponse {
    query(INSERT_ORDER).execute(connection).await.unwrap();
    if let Some(time) = no_repeat_tests::work::header(request, "x-slow") {
        tokio::time::sleep(Duration::from_millis(time)).await;
    }
    bare().await
}

#[no_repeat_commit(mode = replay, transaction = tx)]
async fn ours(request: HttpRequest, tx: &mut PgConnection) -> HttpResponse {
    work(&request, tx).await
}

#[no_repeat_commit(mode = replay, transaction = tx, expire = 3)]
async fn brief(request: HttpRequest, tx: &mut PgConnection) -> HttpResponse {
    work(&request, tx).await
}

/// A repeat blocks on the first request's row. It has no fingerprint and no expiry.
async fn by_hand(request: HttpRequest, pool: web::Data<PgPool>) -> HttpResponse {
    let (key, mut tx) = (get_key(&request), pool.begin().await.unwrap());
    let insert = query(INSERT_KEY).bind(key);
    if insert.execute(&mut *tx).await.unwrap().rows_affected() == 0 {
        let first =
            query_scalar::<_, Vec<u8>>("SELECT body FROM idempotency WHERE key = $1").bind(key);
        return HttpResponse::Created().body(first.fetch_one(&mut *tx).await.unwrap());
    }
    work_and_record(&request, tx, UPDATE_KEY).await
}

/// Does the work, keeps its response with `update`, and commits.
async fn work_and_record(
    request: &HttpRequest,
    mut tx: PgTransaction<'_>,
    update: &'static str,
) -> HttpResponse {
    let response = work(request, &mut tx).await;
    let update = query(update).bind(get_key(request)).bind(BODY.as_bytes());
    update.execute(&mut *tx).await.unwrap();
    tx.commit().await.unwrap();
    response
}

/// The same with the least that our promises add: a lock that spares repeats the wait, and an index
/// by which keys expire. It has no guard, fingerprint or timeout, and it handles no repeat.
async fn floor(request: HttpRequest, pool: web::Data<PgPool>) -> HttpResponse {
    let (key, mut tx) = (get_key(&request), pool.begin().await.unwrap());
    let insert = query(
        "INSERT INTO expiring SELECT $1, '', (date_part('epoch', now()) * 1000)::bigint + 86400000
         WHERE pg_try_advisory_xact_lock(hashtextextended($1, 0)) ON CONFLICT DO NOTHING",
    );
    let inserted = insert.bind(key).execute(&mut *tx).await.unwrap();
    assert_eq!(inserted.rows_affected(), 1);
    work_and_record(&request, tx, "UPDATE expiring SET body = $2 WHERE key = $1").await
}

/// The work in a transaction with no key at all.
async fn keyless(request: HttpRequest, pool: web::Data<PgPool>) -> HttpResponse {
    let mut tx = pool.begin().await.unwrap();
    let response = work(&request, &mut tx).await;
    tx.commit().await.unwrap();
    response
}

/// `urls` are PostgreSQL's, and that of a Redis if the store is to be there.
pub async fn serve(port: u16, urls: &[String]) {
    let pool = PgPool::connect(&urls[0]).await.unwrap();
    let store = urls.get(1).map_or_else(
        || Store::from_pool(pool.clone()),
        |url| Store::redis(url).unwrap(),
    );
    let guard = build_guard(store);
    guard.check().await.unwrap();
    guard
        .create_table(&mut pool.acquire().await.unwrap())
        .await
        .unwrap();
    let add_libraries = libraries::create_routes(&urls[0]).await;
    listen(port, move |config| {
        config
            .app_data(guard.clone())
            .app_data(web::Data::new(pool.clone()))
            .route("/bare", web::post().to(keyless))
            .route("/transaction/floor", web::post().to(floor))
            .route("/transaction/no-repeat", web::post().to(ours))
            .route("/transaction/by-hand", web::post().to(by_hand))
            .route("/checkout/no-repeat", web::post().to(checkout::with_steps))
            .route("/checkout/by-hand", web::post().to(checkout::by_hand))
            .route("/brief", web::post().to(brief))
            .configure(&add_libraries);
    })
    .await;
}
