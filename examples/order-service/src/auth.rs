//! Guests, and the signed tokens that stand for them.

use std::future::{Ready, ready};

use actix_web::{
    Error, FromRequest, HttpMessage, HttpRequest, HttpResponse, Result,
    cookie::{Cookie, SameSite, time},
    dev::Payload,
    error::{ErrorInternalServerError, InternalError},
    http::header,
    post, web,
};
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};

/// The cookie that holds a browser's token.
const COOKIE: &str = "guest";
/// How long a guest lasts.
const TOKEN_SECONDS: u32 = 30 * 24 * 3600;

/// Whom a verified token names. As a handler's argument it refuses all other requests.
#[derive(Clone, Deserialize, Serialize)]
pub struct User {
    #[serde(rename = "sub")]
    pub id: String,
    exp: u64,
}

/// The guard's user id. The attribute reads it after the extractors, which have verified `User`. The
/// middleware runs before them, and identifies the caller by the token instead.
pub fn user_id(request: &HttpRequest) -> Option<String> {
    request
        .extensions()
        .get::<User>()
        .map(|user| user.id.clone())
}

/// The guard's session.
pub fn session(request: &HttpRequest) -> Option<String> {
    request
        .cookie(COOKIE)
        .map(|cookie| cookie.value().to_owned())
}

pub struct Signer(EncodingKey, DecodingKey);

impl Signer {
    pub fn new(key: &[u8]) -> jsonwebtoken::errors::Result<Self> {
        Ok(Self(
            EncodingKey::from_secret(key)?,
            DecodingKey::from_secret(key)?,
        ))
    }

    /// The token of a new user.
    pub fn new_guest(&self) -> Result<String> {
        let user = User {
            id: uuid::Uuid::new_v4().to_string(),
            exp: jsonwebtoken::get_current_timestamp() + u64::from(TOKEN_SECONDS),
        };
        jsonwebtoken::encode(&Header::default(), &user, &self.0).map_err(ErrorInternalServerError)
    }

    fn verify(&self, token: &str) -> Option<User> {
        let verified = jsonwebtoken::decode(token, &self.1, &Validation::default());
        Some(verified.ok()?.claims)
    }
}

/// The cookie that makes all pages of one browser the guest with `token`.
pub fn create_cookie(token: String) -> Cookie<'static> {
    Cookie::build(COOKIE, token)
        .path("/")
        .max_age(time::Duration::seconds(TOKEN_SECONDS.into()))
        .http_only(true)
        .same_site(SameSite::Lax)
        .finish()
}

/// Returns the token in the request's cookie, or that of a new guest.
#[post("/guests")]
pub async fn new_guest(request: HttpRequest, signer: web::Data<Signer>) -> Result<HttpResponse> {
    let token = session(&request).filter(|token| signer.verify(token).is_some());
    let token = token.map_or_else(|| signer.new_guest(), Ok)?;
    let body = serde_json::json!({ "token": token });
    Ok(HttpResponse::Created()
        .cookie(create_cookie(token))
        .json(body))
}

impl FromRequest for User {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let token = bearer(request).or_else(|| session(request));
        let signer = request.app_data::<web::Data<Signer>>();
        let Some(user) = signer
            .zip(token)
            .and_then(|(signer, token)| signer.verify(&token))
        else {
            let response = HttpResponse::Unauthorized()
                .insert_header((header::WWW_AUTHENTICATE, "Bearer"))
                .body("No valid token: get one from POST /guests.");
            return ready(Err(
                InternalError::from_response("no token", response).into()
            ));
        };
        request.extensions_mut().insert(user.clone());
        ready(Ok(user))
    }
}

fn bearer(request: &HttpRequest) -> Option<String> {
    let value = request
        .headers()
        .get(header::AUTHORIZATION)?
        .to_str()
        .ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then(|| token.trim().to_owned())
}
