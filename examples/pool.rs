//! The guard on the Redis that the app already has a deadpool pool for.
//!
//! `REDIS_URL=redis://127.0.0.1 cargo run -p no-repeat-examples --example pool`

use std::error::Error;

use actix_web::{App, HttpServer, error::ErrorServiceUnavailable, post, web};
use deadpool_redis::{Config, Pool, Runtime, redis::AsyncCommands};
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};

#[post("/orders")]
#[no_repeat_commit(expire = 10)]
async fn create_order(pool: web::Data<Pool>) -> actix_web::Result<String> {
    let mut redis = pool.get().await.map_err(ErrorServiceUnavailable)?;
    let number: u64 = redis
        .incr("example:orders", 1)
        .await
        .map_err(ErrorServiceUnavailable)?;
    Ok(format!("order {number}\n"))
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::var("REDIS_URL").map_err(|_| "set REDIS_URL")?;
    let pool = Config::from_url(url).create_pool(Some(Runtime::Tokio1))?;
    let guard = NoRepeat::builder(Store::from_pool(pool.clone())).build();
    guard.check().await?;

    let pool = web::Data::new(pool);
    let shutdown = guard.shutdown_signal();
    let app = move || {
        App::new()
            .app_data(guard.clone())
            .app_data(pool.clone())
            .service(create_order)
    };
    println!("curl -X POST 127.0.0.1:8080/orders");
    let server = HttpServer::new(app).shutdown_signal(shutdown);
    Ok(server.bind("127.0.0.1:8080")?.run().await?)
}
