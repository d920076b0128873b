use axum::{Json, http::StatusCode};
use no_repeat_runtime::no_repeat_commit;

#[no_repeat_commit]
async fn handler(Json(order): Json<String>) -> (StatusCode, String) {
    (StatusCode::CREATED, order)
}

fn main() {}
