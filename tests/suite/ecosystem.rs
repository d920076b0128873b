//! The attribute beside the crates that apps use with actix-web.

use actix_cors::Cors;
use actix_identity::{Identity, IdentityExt, IdentityMiddleware};
use actix_session::{Session, SessionExt, SessionMiddleware, storage::CookieSessionStore};
use actix_web::{HttpMessage, cookie::Key, dev::ServiceRequest, error, post, web};
use actix_web_grants::{GrantsMiddleware, protect};
use actix_web_httpauth::{extractors::bearer::BearerAuth, middleware::HttpAuthentication};
use utoipa::OpenApi;

use crate::server::*;

#[actix_web::test]
async fn stacks_with_instrument_in_either_order() {
    #[tracing::instrument(name = "traced", skip(work), err)]
    #[no_repeat_commit]
    async fn above(path: web::Path<String>, work: Work) -> actix_web::Result<HttpResponse> {
        work.run().await;
        Err(error::ErrorImATeapot(path.into_inner()))
    }
    #[no_repeat_commit(on_failure = keep)]
    #[tracing::instrument(name = "traced", skip(work), err)]
    async fn below(path: web::Path<String>, work: Work) -> actix_web::Result<HttpResponse> {
        work.run().await;
        Err(error::ErrorImATeapot(path.into_inner()))
    }
    let (above, below) = (
        TestServer::in_memory(routes!(above)),
        TestServer::in_memory(routes!(below)),
    );
    expect!(above.post("/a") => "418", below.post("/b") => "418", below.post("/b") => DUPLICATE);
    assert_eq!((above.run_count(), below.run_count()), (1, 1));
    assert_eq!(find_log_lines(r#"traced{path=Path("a")}"#).len(), 1);
    assert_eq!(find_log_lines(r#"traced{path=Path("b")}"#).len(), 1);
}

#[actix_web::test]
async fn stacks_with_utoipa_in_either_order() {
    #[utoipa::path(responses((status = 201)))]
    #[post("/above/{id}")]
    #[no_repeat_commit(key = id)]
    async fn above(id: web::Path<u32>, _note: web::Json<Vec<u32>>, work: Work) -> HttpResponse {
        work.run().await
    }
    #[no_repeat_commit(max_body = 4 * 1024)]
    #[utoipa::path(responses((status = 201)))]
    #[post("/below/{id}")]
    async fn below(id: web::Path<u32>, _note: web::Json<Vec<u32>>, work: Work) -> HttpResponse {
        assert_eq!(*id, 1);
        work.run().await
    }
    #[derive(OpenApi)]
    #[openapi(paths(above, below))]
    struct Api;

    let server = TestServer::in_memory(|config: &mut ServiceConfig| {
        config.service(above).service(below);
    });
    let api = serde_json::to_value(Api::openapi()).unwrap();
    for name in ["above", "below"] {
        let request = server.post(&format!("/{name}/1")).json("[1]");
        expect!(request => RAN, request => DUPLICATE);
        let operation = &api["paths"][format!("/{name}/{{id}}")]["post"];
        assert_eq!(operation["parameters"].as_array().unwrap().len(), 1);
        assert!(operation["requestBody"]["content"]["application/json"].is_object());
    }
    assert_eq!(server.run_count(), 2);
}

#[actix_web::test]
async fn stacks_with_protect_in_either_order() {
    #[protect("ORDER")]
    #[no_repeat_commit]
    async fn above(work: Work) -> HttpResponse {
        work.run().await
    }
    #[no_repeat_commit]
    #[protect("ORDER")]
    async fn below(work: Work) -> HttpResponse {
        work.run().await
    }
    async fn grants(
        request: &ServiceRequest,
    ) -> actix_web::Result<std::collections::HashSet<String>> {
        Ok(header(request.request(), "x-grant").into_iter().collect())
    }
    let server = TestServer::in_memory(|config: &mut ServiceConfig| {
        let scope = web::scope("").wrap(GrantsMiddleware::with_extractor(grants));
        config.service(
            scope
                .route("/above", web::to(above))
                .route("/below", web::to(below)),
        );
    });
    for path in ["/above", "/below"] {
        let granted = server.post(path).header("x-grant", "ORDER");
        expect!(server.post(path) => "403", granted => RAN, granted => DUPLICATE);
    }
    assert_eq!(server.run_count(), 2);
}

#[actix_web::test]
async fn takes_the_user_from_actix_identity_and_the_session_from_actix_session() {
    async fn log_in(request: HttpRequest, session: Session, name: String) -> HttpResponse {
        Identity::login(&request.extensions(), name).unwrap();
        session.insert("id", fastrand::u64(..)).unwrap();
        HttpResponse::Ok().finish()
    }
    let guard = NoRepeat::builder(Store::memory())
        .user_id(|request| request.get_identity().ok()?.id().ok())
        .session(|request| request.get_session().get::<u64>("id").ok()?);
    let key = Key::generate();
    let server = TestServer::start(guard, move |config: &mut ServiceConfig| {
        let scope = web::scope("").route("/login", web::to(log_in));
        let scope = scope.configure(guarded!(key = (user_id, session)));
        let sessions = SessionMiddleware::new(CookieSessionStore::default(), key.clone());
        config.service(scope.wrap(IdentityMiddleware::default()).wrap(sessions));
    });
    for name in ["ann", "ann", "bob"] {
        let login = server.post("/login").body("text/plain", name).send().await;
        let cookie = login
            .header("set-cookie")
            .unwrap()
            .split(';')
            .next()
            .unwrap();
        let order = server.post("/").header("cookie", cookie);
        expect!(order => RAN, order => DUPLICATE);
    }
    expect!(server.post("/") => "401 missing_identity");
    assert_eq!(server.run_count(), 3);
}

#[actix_web::test]
async fn takes_the_user_from_httpauth_and_refuses_with_cors_headers() {
    struct Claims(String);
    let guard = NoRepeat::builder(Store::memory()).user_id(|request| {
        request
            .extensions()
            .get::<Claims>()
            .map(|claims| claims.0.clone())
    });
    let server = TestServer::start(guard, |config: &mut ServiceConfig| {
        let auth =
            HttpAuthentication::bearer(async |request: ServiceRequest, bearer: BearerAuth| {
                request
                    .extensions_mut()
                    .insert(Claims(bearer.token()[..3].into()));
                Ok(request)
            });
        let scope = web::scope("").configure(guarded!(key = user_id)).wrap(auth);
        config.service(scope.wrap(Cors::default().allowed_origin("https://shop.example")));
    });
    let with = |token| {
        let request = server.post("/").header("origin", "https://shop.example");
        request.header("authorization", format!("Bearer {token}"))
    };
    expect!(server.post("/") => "401", with("ann-1") => RAN, with("bob-1") => RAN);
    let refusal = with("ann-2").send().await;
    assert_eq!(refusal.summary(), DUPLICATE);
    assert_eq!(
        refusal.header("access-control-allow-origin"),
        Some("https://shop.example")
    );
    assert_eq!(server.run_count(), 2);
}
