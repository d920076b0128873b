//! An actix-web and an axum instance of one app, on one Redis.

use actix_web::{App, HttpServer, web};
use no_repeat_tests::work;

use crate::server::*;

#[no_repeat_runtime::no_repeat_commit(expire = 60)]
async fn actix_order(work: work::Work) -> actix_web::HttpResponse {
    work.run().await
}

#[no_repeat_runtime::no_repeat_commit(mode = replay)]
async fn actix_pay(work: work::Work) -> actix_web::HttpResponse {
    work.run().await;
    let mut response = actix_web::HttpResponse::Created();
    response
        .insert_header(("location", "/from/actix"))
        .body("actix")
}

#[no_repeat_commit(mode = replay)]
async fn axum_pay(work: Work) -> HttpResponse {
    work.run().await;
    respond(201, &["location: /from/axum"], "axum")
}

#[actix_web::test]
async fn each_framework_refuses_and_replays_the_others_repeats() {
    let redis = Redis::start().await;
    let axum = TestServer::on(redis.store(), |router: Router| {
        let payments = routes!(axum_pay)(Router::new());
        router
            .nest("/pay", payments)
            .nest("/orders", guarded!(expire = 60)(Router::new()))
    });
    let guard = NoRepeat::builder(redis.store());
    let guard = guard.user_id(|request| work::header::<String>(request, "x-user"));
    let (guard, counter) = (guard.build(), web::Data::from(axum.counter.clone()));
    let server = HttpServer::new(move || {
        let app = App::new().app_data(guard.clone()).app_data(counter.clone());
        let app = app.route("/pay/{path:.*}", web::to(actix_pay));
        app.default_service(web::to(actix_order))
    });
    let server = server
        .workers(1)
        .disable_signals()
        .bind("127.0.0.1:0")
        .unwrap();
    let (actix_port, server) = (server.addrs()[0].port(), server.run());
    let handle = server.handle();
    actix_web::rt::spawn(server);

    let spellings = [
        ("plain", "plain"),
        ("%31/p%61y", "1/pay"),
        ("a%2Fb", "a%2fb"),
        ("a%252Fb", "a%252Fb"),
        ("a%2Bb+c%20d", "a%2bb+c%20d"),
        ("caf%C3%A9", "caf%c3%a9"),
        ("%FF%zz%", "%ff%zz%"),
        ("q?b=2&a=x+y", "q?a=x%20y&b=2"),
    ];
    let orders = [
        ("actix", actix_port, axum.port),
        ("axum", axum.port, actix_port),
    ];
    for (name, first_port, second_port) in orders {
        for (path, respelled) in spellings {
            let both = |prefix| {
                let first = post(first_port, &format!("/{prefix}/{name}/{path}"));
                let second = post(second_port, &format!("/{prefix}/{name}/{respelled}"));
                [
                    first.json(r#"{"a":1,"b":2}"#),
                    second.json(r#"{"b":2,"a":1}"#),
                ]
            };
            let [first, second] = both("orders").map(|it| it.header("cookie", "id=1"));
            assert_eq!(first.send().await.summary(), RAN, "{path}");
            assert_eq!(second.send().await.summary(), DUPLICATE, "{path}");

            let signed = |it: Request| it.header("x-user", "ann").header("idempotency-key", "k");
            let [first, second] = both("pay").map(signed);
            assert_eq!(first.send().await.summary(), RAN, "{path}");
            let replay = second.send().await;
            assert_eq!(
                (&*replay.summary(), replay.text()),
                (REPLAYED, name),
                "{path}"
            );
            assert_eq!(replay.header("location").unwrap(), format!("/from/{name}"));
        }
    }
    assert_eq!(axum.run_count(), 4 * spellings.len());
    handle.stop(false).await;
}
