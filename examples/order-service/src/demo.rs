//! What the page at `/` calls: the same slow handler under each guard that it offers. The one
//! with a transaction is in `transactions.rs`.
//!
//! A path is part of a key, so the page's "Start over" gets fresh keys from a new `{round}`.

use std::time::Duration;

use actix_web::{
    HttpResponse, Responder, Result,
    body::MessageBody,
    delete,
    dev::{ServiceRequest, ServiceResponse},
    error::ErrorBadGateway,
    middleware::{Next, from_fn},
    post,
    rt::time::sleep,
    web,
};
use no_repeat_runtime::no_repeat_commit;
use serde_json::json;

use crate::{auth::User, database::Database, order::NewOrder};

pub fn routes(config: &mut web::ServiceConfig) {
    config.service(web::scope("/demo").wrap(from_fn(lose_answer)).service((
        unguarded,
        window,
        in_flight,
        replay,
        delete_orders,
    )));
}

#[derive(serde::Deserialize)]
pub struct Slowness {
    delay_ms: u64,
}

impl Slowness {
    pub async fn wait(&self) {
        sleep(Duration::from_millis(self.delay_ms.min(3000))).await;
    }
}

type Input = (
    User,
    web::Query<Slowness>,
    web::Json<NewOrder>,
    web::Data<Database>,
);

async fn place((user, slowness, order, database): Input) -> Result<HttpResponse> {
    let order = order.checked()?;
    slowness.wait().await;
    Ok(HttpResponse::Created().json(database.add_order(&user, order).await?))
}

#[post("/none/{round}")]
async fn unguarded(input: Input) -> Result<HttpResponse> {
    place(input).await
}

#[post("/window/{round}")]
#[no_repeat_commit(expire = 5, key = user_id)]
async fn window(input: Input) -> Result<HttpResponse> {
    place(input).await
}

#[post("/in_flight/{round}")]
#[no_repeat_commit(mode = in_flight, key = user_id)]
async fn in_flight(input: Input) -> Result<HttpResponse> {
    place(input).await
}

#[post("/replay/{round}")]
#[no_repeat_commit(mode = replay, key = (user_id, order.sku.trim(), order.quantity), expire = 5, compare = false)]
async fn replay((user, slowness, order, database): Input) -> Result<HttpResponse> {
    place((user, slowness, order, database)).await
}

#[delete("/orders")]
async fn delete_orders(user: User, database: web::Data<Database>) -> Result<impl Responder> {
    let deleted = database.delete_orders(&user).await?;
    Ok(web::Json(json!({ "deleted": deleted })))
}

/// Plays a gateway that fails after the order is saved, for a request that asks for that.
pub async fn lose_answer(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>> {
    let loses = request.headers().contains_key("x-lose-answer");
    let response = next.call(request).await?;
    if loses && response.status().is_success() {
        return Err(ErrorBadGateway("The answer was lost on its way."));
    }
    Ok(response)
}
