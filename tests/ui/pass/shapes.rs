//! Every shape of handler, each of which must run once for two requests, and add no warning.

#![deny(warnings, unused_qualifications, unused_results, clippy::pedantic)]

use std::{fmt, sync::Arc, time::Duration};

use actix_web::{
    App, Either, HttpRequest, HttpResponse, HttpResponseBuilder, Responder, ResponseError,
    http::Method, post, routes, scope, test, web,
};
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};
use sqlx::{SqliteConnection, SqlitePool};

#[derive(serde::Deserialize, serde::Serialize)]
struct Order {
    sku: String,
}

#[derive(Debug)]
struct OwnError;

impl fmt::Display for OwnError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("own error")
    }
}

impl ResponseError for OwnError {}

impl From<std::num::ParseIntError> for OwnError {
    fn from(_: std::num::ParseIntError) -> Self {
        Self
    }
}

type Reply<T> = Result<T, OwnError>;

const WINDOW: Duration = Duration::from_secs(5);
const GROUP: &str = "constant";

#[post("/below")]
#[no_repeat_commit(expire = 10, key = user_id)]
async fn below() -> HttpResponse {
    HttpResponse::Ok().finish()
}

/// Has a doc comment.
#[no_repeat_commit(expire = "1m 30s", key = (user_id, ip,), on_missing = reject,)]
#[post("/above")]
async fn above() -> impl Responder {
    "ok"
}

#[routes]
#[post("/routes/a")]
#[post("/routes/b")]
#[no_repeat_commit(expire = WINDOW, group = GROUP, message = GROUP)]
async fn several(request: HttpRequest) -> actix_web::Result<impl Responder> {
    let web::Query(pairs) = web::Query::<Vec<(u8, u8)>>::from_query(request.query_string())?;
    Ok(web::Json(pairs))
}

#[scope("/scope")]
mod scoped {
    use actix_web::{Responder, post};

    #[no_repeat_runtime::no_repeat_commit]
    #[post("/inner")]
    pub async fn inner() -> impl Responder {
        "ok"
    }
}

#[no_repeat_commit(key = (sku, sku.len() + 1), when = !sku.is_empty())]
async fn destructured(web::Json(Order { mut sku }): web::Json<Order>) -> Reply<String> {
    if "1".parse::<u8>()? == 0 {
        return Err(OwnError);
    }
    sku.push('!');
    Ok(sku)
}

#[no_repeat_commit(key = sku)]
async fn by_reference(web::Json(Order { ref sku }): web::Json<Order>) -> String {
    sku.clone()
}

#[no_repeat_commit(key = (order, shop))]
async fn mutable(
    mut order: web::Json<Order>,
    shop: web::Data<Arc<str>>,
    _: Method,
    _unused: Method,
) -> web::Json<Order> {
    order.sku.push_str(&shop);
    order
}

#[post("/generic")]
#[no_repeat_commit(key = state)]
async fn generic<T: serde::Serialize>(state: web::Data<T>) -> impl Responder {
    web::Json(
        state
            .into_inner()
            .as_ref()
            .serialize(serde_json::value::Serializer)
            .ok(),
    )
}

#[no_repeat_commit]
async fn bounded<T, const N: usize>(
    state: web::Data<T>,
    other: web::Data<impl fmt::Debug>,
) -> String
where
    T: fmt::Display,
{
    format!("{N} {} {other:?}", **state)
}

#[no_repeat_commit]
async fn builder() -> HttpResponseBuilder {
    HttpResponse::Ok()
}

#[no_repeat_commit]
async fn coerced() -> Result<Either<&'static [u8], impl Responder>, Box<dyn std::error::Error>> {
    if "1".parse::<u8>()? == 0 {
        return Ok(Either::Right("ok"));
    }
    Ok(Either::Left(b"ok"))
}

#[post("/transactional")]
#[no_repeat_commit(transaction = tx)]
async fn transactional(tx: &mut SqliteConnection, order: web::Json<Order>) -> Reply<String> {
    let echo = sqlx::query_scalar("SELECT $1").bind(&order.sku);
    echo.fetch_one(tx).await.map_err(|_| OwnError)
}

struct Shop;

impl Shop {
    const NAME: &str = "shop";

    #[no_repeat_commit(key = Self::NAME, mode = window)]
    async fn associated() -> &'static str {
        Self::NAME
    }
}

type M = Method;

#[no_repeat_commit]
async fn seven(_: M, _: M, _: M, _: M, _: M, _: M, last: M) -> String {
    last.to_string()
}

#[rustfmt::skip]
#[allow(clippy::too_many_arguments)]
#[no_repeat_commit(key = last.as_str())]
async fn sixteen(_: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, _: M, last: M) -> String {
    last.to_string()
}

mod renamed {
    pub use no_repeat_runtime as guard;
}

#[renamed::guard::no_repeat_commit(crate = renamed::guard, user_id = std::net::Ipv4Addr::LOCALHOST)]
async fn through_a_path() -> &'static str {
    "ok"
}

macro_rules! generated {
    ($name:ident, $key:expr, $seconds:expr) => {
        #[no_repeat_commit(key = $key, expire = $seconds)]
        async fn $name() -> &'static str {
            "ok"
        }
    };
}
generated!(from_a_macro, (user_id, body), 10);

#[actix_web::main]
async fn main() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/keys.db?mode=rwc", folder.path().display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let app = App::new()
        .app_data(
            NoRepeat::builder(Store::memory())
                .database(pool)
                .user_id(|_| Some(1))
                .build(),
        )
        .app_data(web::Data::new(7_u8))
        .app_data(web::Data::new(Arc::<str>::from("shop")))
        .service((below, above, several, scoped::inner, generic::<u8>))
        .service(transactional)
        .route("/destructured", web::post().to(destructured))
        .route("/by_reference", web::post().to(by_reference))
        .route("/mutable", web::post().to(mutable))
        .route(
            "/bounded",
            web::post().to::<_, (_, _, web::Data<u8>)>(bounded::<u8, 1>),
        )
        .route("/builder", web::post().to(builder))
        .route("/coerced", web::post().to(coerced))
        .route("/associated", web::post().to(Shop::associated))
        .route("/seven", web::post().to(seven))
        .route("/sixteen", web::post().to(sixteen))
        .route("/renamed", web::post().to(through_a_path))
        .route("/macro", web::post().to(from_a_macro));
    let app = test::init_service(app).await;
    let paths = "below above routes/a scope/inner generic destructured mutable bounded builder \
        by_reference coerced associated seven sixteen renamed macro transactional";
    for path in paths.split(' ') {
        for status in [200, 409] {
            let request = test::TestRequest::post().uri(&format!("/{path}"));
            let request = request.peer_addr(([192, 0, 2, 1], 1).into());
            let request = request.set_json(Order { sku: "tea".into() }).to_request();
            assert_eq!(
                test::call_service(&app, request).await.status(),
                status,
                "{path}"
            );
        }
    }
}
