//! An SQL table as the store, beside the statements that a team would write by hand on a pool of ten.

use actix_web::{HttpRequest, HttpResponse, web};
use no_repeat_runtime::Store;
use sqlx::query;

use crate::server::{self, BODY, bare, get_key};

/// Serves both forms on the pool type `$pool`, whose dialect has these three statements.
macro_rules! serve_on {
    ($pool:ty, $port:expr, $url:expr, $create:literal, $insert:literal, $update:literal) => {{
        async fn by_hand<const RECORDS: bool>(
            request: HttpRequest,
            pool: web::Data<$pool>,
        ) -> HttpResponse {
            let (key, pool) = (get_key(&request), pool.get_ref());
            if query($insert)
                .bind(key)
                .execute(pool)
                .await
                .unwrap()
                .rows_affected()
                == 0
            {
                return HttpResponse::Conflict().finish();
            }
            let response = bare().await;
            if RECORDS {
                query($update)
                    .bind(BODY.as_bytes())
                    .bind(key)
                    .execute(pool)
                    .await
                    .unwrap();
            }
            response
        }
        let pool = <$pool>::connect($url).await.unwrap();
        sqlx::raw_sql($create).execute(&pool).await.unwrap();
        let guard = server::build_guard(Store::from_pool(pool.clone()));
        guard.check().await.unwrap();
        server::listen($port, move |config| {
            config
                .app_data(guard.clone())
                .app_data(web::Data::new(pool.clone()))
                .configure(server::add_our_routes)
                .route("/window/by-hand", web::post().to(by_hand::<false>))
                .route("/replay/by-hand", web::post().to(by_hand::<true>));
        })
        .await;
    }};
}

pub async fn serve(port: u16, url: &str) {
    match url.split_once(':').unwrap().0 {
        "mysql" => serve_on!(
            sqlx::MySqlPool,
            port,
            url,
            "CREATE TABLE IF NOT EXISTS requests (name VARBINARY(255) PRIMARY KEY, body BLOB)",
            "INSERT IGNORE INTO requests (name) VALUES (?)",
            "UPDATE requests SET body = ? WHERE name = ?"
        ),
        "sqlite" => serve_on!(
            sqlx::SqlitePool,
            port,
            url,
            "PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS requests (name TEXT PRIMARY KEY, body BLOB)",
            "INSERT INTO requests (name) VALUES (?) ON CONFLICT DO NOTHING",
            "UPDATE requests SET body = ? WHERE name = ?"
        ),
        _ => serve_on!(
            sqlx::PgPool,
            port,
            url,
            "CREATE TABLE IF NOT EXISTS requests (name text COLLATE \"C\" PRIMARY KEY, body bytea)",
            "INSERT INTO requests (name) VALUES ($1) ON CONFLICT DO NOTHING",
            "UPDATE requests SET body = $1 WHERE name = $2"
        ),
    }
}
