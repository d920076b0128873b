use actix_web::HttpResponse;
use no_repeat_runtime::axum::no_repeat_commit;

#[no_repeat_commit]
async fn handler(order: String) -> HttpResponse {
    HttpResponse::Created().body(order)
}

fn main() {}
