//! An app that depends only on actix-web and the runtime. It prints two statuses.

use actix_web::{App, HttpResponse, post, test};
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};

#[post("/")]
#[no_repeat_commit(key = (caller, sku))]
async fn order(sku: String) -> HttpResponse {
    HttpResponse::Created().body(sku)
}

#[actix_web::main]
async fn main() {
    let guard = NoRepeat::builder(Store::memory()).build();
    let app = test::init_service(App::new().app_data(guard).service(order)).await;
    let send = async || {
        let request = test::TestRequest::post().set_payload("tea").to_request();
        test::call_service(&app, request).await.status().as_u16()
    };
    println!("{} {}", send().await, send().await);
}
