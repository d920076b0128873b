//! The guard in an actix-web `App`.

use actix_web::{App, HttpServer, dev::Service, error::ErrorGatewayTimeout, test, web};

use crate::{server::*, shared::disconnects::assert_finishes_once};

#[tokio::test]
async fn bare_attribute_needs_no_set_up_under_test_request() {
    let counter = web::Data::new(InvocationCounter::default());
    let guard = web::Data::new(NoRepeat::builder(Store::memory()).build());
    let app = App::new().app_data(guard).app_data(counter.clone());
    let app = test::init_service(app.configure(guarded!())).await;
    for (body, status) in [("tea", 201), ("tea", 409), ("rice", 201)] {
        let request = test::TestRequest::post().set_payload(body).to_request();
        assert_eq!(test::call_service(&app, request).await.status(), status);
    }
    assert_eq!(counter.run_count(), 2);
}

#[actix_web::test]
async fn memory_store_made_on_each_worker_is_still_one_store() {
    let counter = web::Data::new(InvocationCounter::default());
    let shared = counter.clone();
    let server = HttpServer::new(move || {
        let app = App::new().app_data(NoRepeat::builder(Store::memory()).build());
        app.app_data(shared.clone()).configure(guarded!())
    });
    let server = server
        .workers(4)
        .disable_signals()
        .bind("127.0.0.1:0")
        .unwrap();
    let request = post(server.addrs()[0].port(), "/");
    let server = server.run();
    let handle = server.handle();
    actix_web::rt::spawn(server);
    send_concurrently(vec![request; 12]).await;
    assert_eq!(counter.run_count(), 1);
    handle.stop(false).await;
}

#[actix_web::test]
async fn memory_store_made_on_each_worker_is_one_store_for_locks() {
    let server = HttpServer::new(|| {
        let guard = NoRepeat::builder(Store::memory()).build();
        let take_lock = async |guard: web::Data<NoRepeat>| {
            let lock = guard.try_lock("job", ms(60_000)).await.unwrap();
            lock.map(std::mem::forget).map(|()| "locked")
        };
        App::new()
            .app_data(web::Data::new(guard))
            .default_service(web::to(take_lock))
    });
    let server = server
        .workers(4)
        .disable_signals()
        .bind("127.0.0.1:0")
        .unwrap();
    let request = post(server.addrs()[0].port(), "/");
    let server = server.run();
    let handle = server.handle();
    actix_web::rt::spawn(server);
    assert_eq!(count(&send_concurrently(vec![request; 12]).await, "200"), 1);
    handle.stop(false).await;
}

#[actix_web::test]
async fn app_without_a_guard_gets_500_and_the_log_names_the_line() {
    let log = LogWriter::default();
    log.capture_thread();
    let counter = web::Data::new(InvocationCounter::default());
    let app = test::init_service(App::new().app_data(counter.clone()).configure(guarded!())).await;
    let response = test::call_service(&app, test::TestRequest::post().to_request()).await;
    assert_eq!((response.status().as_u16(), counter.run_count()), (500, 0));
    let problem: serde_json::Value = test::read_body_json(response).await;
    assert_eq!(problem["code"], "misconfigured");
    assert!(!problem.to_string().contains("app_data"));
    assert!(log.get_text().contains(".app_data(guard.clone())"));
}

#[actix_web::test]
async fn peer_counts_without_its_port_and_a_public_one_is_never_a_proxy() {
    let app = App::new().app_data(builder(Store::memory()).build());
    let app = app.app_data(web::Data::new(InvocationCounter::default()));
    let app = test::init_service(app.configure(guarded!(key = ip))).await;
    for (peer, status) in [
        ("203.0.113.1:1", 201),
        ("[::ffff:203.0.113.1]:2", 409),
        ("203.0.113.2:1", 201),
    ] {
        let request = test::TestRequest::post().peer_addr(peer.parse().unwrap());
        let request = request.insert_header(("x-forwarded-for", "192.0.2.1"));
        assert_eq!(
            test::call_service(&app, request.to_request())
                .await
                .status(),
            status
        );
    }
    let no_peer = test::TestRequest::post().to_request();
    assert_eq!(test::call_service(&app, no_peer).await.status(), 400);
}

#[actix_web::test]
async fn handler_finishes_after_timeout_middleware_fires() {
    let redis = Redis::start().await;
    let instance = TestServer::on(redis.store(), |config: &mut ServiceConfig| {
        let scope = web::scope("").configure(guarded!(mode = replay));
        config.service(scope.wrap_fn(|request, next| {
            let response = tokio::time::timeout(ms(500), next.call(request));
            async { response.await.map_err(ErrorGatewayTimeout)? }
        }));
    });
    expect!(instance.from("ann").header("x-pause", 1) => "504");
    assert_finishes_once(&instance).await;
}

#[actix_web::test]
async fn ten_thousand_running_handlers_are_all_renewed() {
    const COUNT: usize = 10_000;
    #[no_repeat_commit(mode = in_flight, key = user_id)]
    async fn handler(submission: Submission, work: Work) -> HttpResponse {
        let response = work.run().await;
        assert!(!submission.is_lost());
        response
    }
    let redis = Redis::start().await;
    let counter = web::Data::new(InvocationCounter::default());
    let app = App::new()
        .app_data(builder(redis.store()).build())
        .app_data(counter.clone());
    let app = std::rc::Rc::new(test::init_service(app.configure(routes!(handler))).await);
    let calls = (0..COUNT).map(|user| {
        let request = test::TestRequest::post().insert_header(("x-user", user));
        let (request, app) = (
            request.insert_header(("x-pause", 1)).to_request(),
            app.clone(),
        );
        actix_web::rt::spawn(async move { test::call_service(&*app, request).await.status() })
    });
    let calls: Vec<_> = calls.collect();
    counter.wait_for_runs(COUNT).await;
    sleep(ms(7000)).await;
    assert_eq!(redis.run::<usize>("DBSIZE").await, COUNT);
    assert_eq!(redis.read_statistic("expired_keys:").await, 0);
    counter.resume_handlers();
    assert!(
        join_all(calls)
            .await
            .into_iter()
            .all(|status| status.unwrap() == 201)
    );
    assert_eq!(redis.run::<usize>("DBSIZE").await, 0);
}
