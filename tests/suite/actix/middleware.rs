//! The middleware in the routers and middleware stacks of actix-web.

use actix_cors::Cors;
use actix_web::{
    HttpMessage, HttpRequest,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    error,
    middleware::{Next, from_fn},
    web,
};
use futures_util::StreamExt;
use no_repeat_runtime::Policy;

use crate::server::*;

const API: Policy = Policy::replay();

#[tokio::test]
async fn nested_scopes_resources_closures_and_the_default_service_are_guarded() {
    let run = || web::to(async |work: Work| work.run().await);
    let server = TestServer::in_memory(move |config: &mut ServiceConfig| {
        let shop = web::scope("/{shop}").route("/orders/{id}", run());
        let api = web::scope("/api").service(shop).default_service(run());
        config.service(api.wrap(create_middleware(API)));
        config.service(
            web::resource("/one")
                .wrap(create_middleware(API))
                .route(run()),
        );
        config.route("/outside", run());
    });
    let send = |path| server.post(path).header("idempotency-key", 1);
    for path in ["/api/a/orders/1", "/api/b/orders/1", "/api", "/one"] {
        expect!(send(path) => RAN, send(path) => REPLAYED);
    }
    expect!(send("/outside") => RAN, send("/outside") => RAN);
}

async fn authenticate(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let token = header::<String>(request.request(), "authorization");
    let token = token.filter(|_| !request.headers().contains_key("x-expired"));
    let token = token.ok_or_else(|| error::ErrorUnauthorized("no token"))?;
    request.extensions_mut().insert(token[7..10].to_owned());
    next.call(request).await
}

#[tokio::test]
async fn authentication_and_cors_work_on_either_side() {
    let guard =
        NoRepeat::builder(Store::memory()).user_id(|it| it.extensions().get::<String>().cloned());
    let server = TestServer::start(guard, |config: &mut ServiceConfig| {
        let scope = |path| web::scope(path).configure(unguarded());
        let outside = scope("/outside").wrap(create_middleware(API));
        config.service(outside.wrap(from_fn(authenticate)).wrap(Cors::permissive()));
        let inside = scope("/inside")
            .wrap(from_fn(authenticate))
            .wrap(Cors::permissive());
        config.service(inside.wrap(create_middleware(API)));
    });
    let send = |path, token| {
        let request = server
            .post(path)
            .header("idempotency-key", 1)
            .header("origin", "https://shop.example");
        request.header("authorization", format!("Bearer {token}"))
    };
    for path in ["/outside/orders", "/inside/orders"] {
        assert_eq!(
            send(path, "ann-1").header("x-expired", 1).status().await,
            401
        );
        expect!(send(path, "ann-1") => RAN, send(path, "bob-1") => RAN);
        let replay = send(path, "ann-1").send().await;
        assert_eq!(
            (
                &*replay.summary(),
                replay.header("access-control-allow-origin")
            ),
            (REPLAYED, Some("https://shop.example"))
        );
    }
    // Outside, the user id is known, so a refreshed token is the same caller.
    expect!(send("/outside/orders", "ann-2") => REPLAYED);
    assert_eq!(server.run_count(), 4);
}

#[tokio::test]
async fn timeout_outside_does_not_cancel_accepted_work() {
    let time_out = async |request: ServiceRequest, next: Next<_>| {
        let result = tokio::time::timeout(ms(200), next.call(request)).await;
        result.map_err(error::ErrorGatewayTimeout)?
    };
    let server = TestServer::in_memory(move |config: &mut ServiceConfig| {
        let scope = web::scope("")
            .configure(unguarded())
            .wrap(create_middleware(API));
        config.service(scope.wrap(from_fn(time_out)));
    });
    assert_eq!(server.from("ann").header("x-pause", 1).status().await, 504);
    server.counter.resume_handlers();
    wait_until("it is replayed", async || {
        server.from("ann").send().await.is_replayed()
    })
    .await;
    assert_eq!(
        (server.run_count(), server.counter.finished_count()),
        (1, 1)
    );
}

#[tokio::test]
async fn websocket_passes_even_where_get_is_guarded() {
    async fn echo(request: HttpRequest, body: web::Payload) -> HttpResponse {
        let (response, mut session, mut messages) = actix_ws::handle(&request, body).unwrap();
        actix_web::rt::spawn(async move {
            if let Some(Ok(actix_ws::Message::Text(text))) = messages.next().await {
                session.text(text).await.unwrap();
            }
        });
        response
    }
    let server = TestServer::in_memory(wrap(
        || create_middleware(API).methods(["GET"]),
        routes!(echo),
    ));
    assert_websocket_echoes(server.port).await;
}
