//! One process with two workers, which serves the same handler bare, behind us and behind each peer.

use std::time::Duration;

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use no_repeat_runtime::{NoRepeat, Policy, Store, no_repeat_commit};

use crate::{floor, peers};

pub const TTL: Duration = Duration::from_secs(10);
pub const BODY: &str = r#"{"id":1234567,"status":"created"}"#;

pub async fn bare() -> HttpResponse {
    HttpResponse::Created().body(BODY)
}

/// The request's key, which the load generator makes up.
pub fn get_key(request: &HttpRequest) -> &str {
    request
        .headers()
        .get("idempotency-key")
        .unwrap()
        .to_str()
        .unwrap()
}

#[no_repeat_commit(expire = 10, key = user_id)]
async fn window() -> HttpResponse {
    bare().await
}

#[no_repeat_commit(mode = in_flight, expire = 10, key = user_id)]
async fn in_flight() -> HttpResponse {
    bare().await
}

#[no_repeat_commit(mode = replay)]
async fn replay() -> HttpResponse {
    bare().await
}

/// A request that runs for long enough to be repeated while it does.
#[no_repeat_commit(mode = in_flight, expire = 10, key = user_id)]
async fn slow() -> HttpResponse {
    tokio::time::sleep(Duration::from_millis(300)).await;
    bare().await
}

async fn try_lock(request: HttpRequest, guard: web::Data<NoRepeat>) -> HttpResponse {
    let Some(lock) = guard.try_lock(get_key(&request), TTL).await.unwrap() else {
        return HttpResponse::Conflict().finish();
    };
    let response = bare().await;
    lock.release().await.unwrap();
    response
}

/// With default settings, and the key header for a user id.
pub fn build_guard(store: Store) -> NoRepeat {
    let user_id = |request: &HttpRequest| Some(get_key(request).to_owned());
    NoRepeat::builder(store).user_id(user_id).build()
}

pub fn add_our_routes(config: &mut web::ServiceConfig) {
    config
        .route("/bare", web::post().to(bare))
        .route("/window/no-repeat", web::post().to(window))
        .route("/in_flight/no-repeat", web::post().to(in_flight))
        .route("/in_flight/try_lock", web::post().to(try_lock))
        .route("/replay/no-repeat", web::post().to(replay))
        .route("/storm/no-repeat", web::post().to(slow));
}

/// Serves every route on the Redis at `urls`.
pub async fn serve(port: u16, topology: &str, urls: &[String]) {
    let store = match topology {
        "cluster" => Store::cluster(urls),
        _ => Store::redis(&urls[0]),
    };
    let guard = build_guard(store.unwrap());
    let shared = peers::Shared::new(&urls[0], topology == "cluster");
    let url = urls[0].clone();
    let app = move || {
        let (url, worker_state) = (url.clone(), shared.clone());
        let replay = web::resource("/replay/middleware").wrap(guard.enforce(Policy::replay()));
        let unguarded = guard.enforce(Policy::replay()).methods(["PUT"]);
        let unguarded = web::resource("/unguarded/middleware").wrap(unguarded);
        App::new()
            .app_data(guard.clone())
            .app_data(web::Data::new(guard.clone()))
            .data_factory(move || peers::Worker::new(worker_state.clone()))
            .data_factory(move || floor::Socket::open(url.clone()))
            .configure(add_our_routes)
            .service(replay.route(web::post().to(bare)))
            .service(unguarded.route(web::post().to(bare)))
            .configure(floor::routes)
            .configure(peers::routes)
    };
    let server = HttpServer::new(app).workers(get_worker_count());
    server
        .bind(("127.0.0.1", port))
        .unwrap()
        .run()
        .await
        .unwrap();
}

/// Two, unless `WORKER_COUNT` says otherwise.
pub fn get_worker_count() -> usize {
    std::env::var("WORKER_COUNT").map_or(2, |count| count.parse().unwrap())
}

/// Serves the routes that `configure` adds.
pub async fn listen(
    port: u16,
    configure: impl Fn(&mut web::ServiceConfig) + Clone + Send + 'static,
) {
    let server =
        HttpServer::new(move || App::new().configure(&configure)).workers(get_worker_count());
    server
        .bind(("127.0.0.1", port))
        .unwrap()
        .run()
        .await
        .unwrap();
}
