//! A three-step checkout on Redis and PostgreSQL, beside the recovery-point pattern on PostgreSQL.
//! The provider and the mailer return at once.

use actix_web::{HttpRequest, HttpResponse, web};
use no_repeat_runtime::{Refusal, Submission, no_repeat_commit};
use sqlx::{PgConnection, PgPool, query, query_scalar};

use crate::server::{BODY, bare, get_key};

pub const TABLE: &str = "CREATE TABLE recovery_points (key text COLLATE \"C\" PRIMARY KEY,
    point text NOT NULL, locked_at timestamptz, result bytea)";

async fn insert_order(tx: &mut PgConnection) -> Result<i64, Refusal> {
    let insert = query_scalar("INSERT INTO orders (cents) VALUES (100) RETURNING id");
    Ok(insert.fetch_one(tx).await.unwrap())
}

#[no_repeat_commit(mode = replay)]
pub async fn with_steps(
    submission: Submission,
    pool: web::Data<PgPool>,
) -> Result<HttpResponse, Refusal> {
    let call_service = async |key: &str| Ok::<_, Refusal>(key.to_owned());
    submission.run_step("charge", call_service).await?;
    let mut tx = pool.begin().await.unwrap();
    submission
        .run_sql_step("save", &mut *tx, insert_order)
        .await?;
    tx.commit().await.unwrap();
    submission.run_step("email", call_service).await?;
    Ok(bare().await)
}

/// One transaction for each phase: lock the key, record the charge, save the order, finish.
pub async fn by_hand(request: HttpRequest, pool: web::Data<PgPool>) -> HttpResponse {
    const ADVANCE: &str = "UPDATE recovery_points SET point = $2, result = $3 WHERE key = $1";
    const START: &str =
        "INSERT INTO recovery_points VALUES ($1, $2, now(), $3) ON CONFLICT DO NOTHING";
    for (point, sql) in [
        ("started", START),
        ("charged", ADVANCE),
        ("saved", ADVANCE),
        ("finished", ADVANCE),
    ] {
        let mut tx = pool.begin().await.unwrap();
        if point == "saved" {
            insert_order(&mut tx).await.unwrap();
        }
        let write = query(sql)
            .bind(get_key(&request))
            .bind(point)
            .bind(BODY.as_bytes());
        assert_eq!(write.execute(&mut *tx).await.unwrap().rows_affected(), 1);
        tx.commit().await.unwrap();
    }
    bare().await
}
