//! A checkout in three steps. The middleware guards its scope, so the handler has no attribute.

use std::time::Duration;

use actix_web::{HttpRequest, HttpResponse, Result, error::ErrorBadGateway, post, web};
use no_repeat_runtime::{NoRepeat, Policy, Submission};
use serde_json::json;

use crate::{
    auth::User,
    database::{Database, INSERT_ORDER, failure},
    order::NewOrder,
};

const API: Policy = Policy::replay().wait(Duration::from_secs(30));

pub fn routes(config: &mut web::ServiceConfig, guard: &NoRepeat) {
    config.service(
        web::scope("/checkout")
            .wrap(guard.enforce(API))
            .service(check_out),
    );
}

/// A retry with the same `Idempotency-Key` resumes after the steps that have finished.
#[post("")]
async fn check_out(
    request: HttpRequest,
    user: User,
    order: web::Json<NewOrder>,
    database: web::Data<Database>,
    submission: Submission,
) -> Result<HttpResponse> {
    let order = order.checked()?;
    let charge = submission.run_step("charge", charge_card).await?;

    // An app with one kind of database needs no macro.
    macro_rules! save_order {
        ($pool:expr) => {{
            let mut tx = $pool.begin().await.map_err(failure)?;
            let insert = sqlx::query_scalar(INSERT_ORDER)
                .bind(&user.id)
                .bind(&order.sku)
                .bind(order.quantity);
            let id = submission
                .run_sql_step("save", &mut *tx, async |tx| {
                    insert.fetch_one(tx).await.map_err(failure)
                })
                .await?;
            tx.commit().await.map_err(failure)?;
            id
        }};
    }
    let id: i64 = match database.get_ref() {
        Database::Sqlite(pool) => save_order!(pool),
        Database::Postgres(pool) => save_order!(pool),
    };

    let is_mailer_down = request.headers().contains_key("x-fail-mail");
    submission
        .run_step("email", async |key| send_receipt(key, is_mailer_down))
        .await?;
    Ok(HttpResponse::Created().json(json!({ "id": id, "charge": charge })))
}

/// A mock of a payment provider. A real one gets `key` as its own idempotency key.
async fn charge_card(key: &str) -> Result<String> {
    tracing::info!(key, "charged a card");
    Ok(format!("ch_{key}"))
}

/// A mock of a mailer.
fn send_receipt(key: &str, is_down: bool) -> Result<()> {
    (!is_down).ok_or(ErrorBadGateway("The mailer is down."))?;
    tracing::info!(key, "sent a receipt");
    Ok(())
}
