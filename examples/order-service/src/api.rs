//! The JSON API: one handler for each way to guard. `/payments` is in `transactions.rs`.

use std::time::Duration;

use actix_web::{HttpResponse, Responder, Result, get, post, rt::time::sleep, web};
use no_repeat_runtime::no_repeat_commit;
use serde_json::json;

use crate::{auth::User, database::Database, order::NewOrder};

pub fn routes(config: &mut web::ServiceConfig) {
    config.service((create_order, list_orders, vote, report));
}

/// Each user gets one order in ten seconds.
#[post("/orders")]
#[no_repeat_commit(expire = 10, key = user_id)]
async fn create_order(
    user: User,
    order: web::Json<NewOrder>,
    database: web::Data<Database>,
) -> Result<impl Responder> {
    let order = database.add_order(&user, order.checked()?).await?;
    Ok(HttpResponse::Created().json(order))
}

#[get("/orders")]
async fn list_orders(user: User, database: web::Data<Database>) -> Result<impl Responder> {
    Ok(web::Json(database.orders(&user).await?))
}

/// Each address gets one vote in ten seconds.
#[post("/votes")]
#[no_repeat_commit(expire = 10, key = ip)]
async fn vote(database: web::Data<Database>) -> Result<impl Responder> {
    Ok(HttpResponse::Created().json(json!({ "votes": database.add_vote().await? })))
}

/// Each user has one report in the making at a time.
#[post("/reports")]
#[no_repeat_commit(mode = in_flight, key = user_id)]
async fn report(user: User, database: web::Data<Database>) -> Result<impl Responder> {
    sleep(Duration::from_secs(2)).await;
    Ok(web::Json(
        json!({ "orders": database.orders(&user).await?.len() }),
    ))
}
