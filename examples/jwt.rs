//! The user id comes from a verified JWT, through the handler's own extractor.
//!
//! `cargo run -p no-repeat-examples --example jwt` prints a request to send twice.

use std::{
    error::Error,
    future::{Ready, ready},
};

use actix_web::{App, FromRequest, HttpRequest, HttpServer, dev::Payload, error, post, web};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};

#[derive(Clone, serde::Deserialize, serde::Serialize)]
struct Claims {
    sub: String,
    exp: u64,
}

impl FromRequest for Claims {
    type Error = actix_web::Error;
    type Future = Ready<actix_web::Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let verify = || {
            let header = request.headers().get("authorization")?.to_str().ok()?;
            let key = request.app_data::<web::Data<DecodingKey>>()?;
            jsonwebtoken::decode(
                header.split_once(' ')?.1.trim(),
                key,
                &Validation::default(),
            )
            .ok()
        };
        let claims = verify().map(|token| token.claims);
        ready(claims.ok_or_else(|| error::ErrorUnauthorized("no valid token")))
    }
}

#[post("/orders")]
#[no_repeat_commit(expire = 10, key = user_id, user_id = claims.sub)]
async fn create_order(claims: Claims) -> String {
    format!("an order for {}\n", claims.sub)
}

#[actix_web::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let secret = uuid::Uuid::new_v4().to_string();
    let claims = Claims {
        sub: "user-1".into(),
        exp: jsonwebtoken::get_current_timestamp() + 3600,
    };
    let token = jsonwebtoken::encode(
        &Header::default(),
        &claims,
        &EncodingKey::from_secret(secret.as_bytes())?,
    )?;
    println!("curl -X POST 127.0.0.1:8080/orders -H 'Authorization: Bearer {token}'");

    let key = web::Data::new(DecodingKey::from_secret(secret.as_bytes())?);
    let guard = NoRepeat::builder(Store::memory()).build();
    let shutdown = guard.shutdown_signal();
    let app = move || {
        App::new()
            .app_data(guard.clone())
            .app_data(key.clone())
            .service(create_order)
    };
    let server = HttpServer::new(app).shutdown_signal(shutdown);
    Ok(server.bind("127.0.0.1:8080")?.run().await?)
}
