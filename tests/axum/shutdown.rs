//! A real SIGTERM. It stops every guard of its process, so the server runs in a process of its own.

use std::{env, net::SocketAddr, process::Command};

use no_repeat_tests::process::{Process, free_port};
use tokio::net::TcpListener;

use crate::server::*;

const PORT: &str = "SHUTDOWN_TEST_PORT";
const REDIS: &str = "SHUTDOWN_TEST_REDIS";

#[no_repeat_commit(mode = replay)]
async fn pay(work: Work) -> HttpResponse {
    println!("handler started");
    sleep(ms(work.header("x-sleep").unwrap_or(0))).await;
    respond(201, &[], "paid")
}

async fn serve_until_signal(port: u16, url: String) {
    let (guard, layer) = builder(Store::redis(url).unwrap()).build_layer();
    let app = routes!(pay)(Router::new()).layer(layer);
    let listener = TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    axum::serve(
        listener,
        app.into_make_service_with_connect_info::<SocketAddr>(),
    )
    .with_graceful_shutdown(guard.shutdown_signal())
    .await
    .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_waits_for_handlers_whose_clients_leave_before_or_after_it() {
    // The test starts itself again, to be the server.
    if let (Ok(port), Ok(url)) = (env::var(PORT), env::var(REDIS)) {
        return serve_until_signal(port.parse().unwrap(), url).await;
    }
    let (redis, port) = (Redis::start().await, free_port());
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["sigterm_waits_for_handlers", "--nocapture"]);
    command.env(PORT, port.to_string()).env(REDIS, redis.url());
    let mut server = Process::spawn_listening(&mut command, port).await;
    let started = |server: &Process| server.output().matches("handler started").count();

    let other = TestServer::on(redis.store(), guarded!(mode = replay));
    let slow = |user, time| other.from(user).to(port).header("x-sleep", time);
    let gone = slow("gone", 2500).start().await;
    let leaving = slow("leaving", 3000).start().await;
    let mut staying = slow("staying", 2000).start().await;
    wait_until("all have started", async || started(&server) == 3).await;
    gone.reset();
    server.signal("TERM");
    // A request with a key in use starts no handler while the signal is on its way.
    wait_until("it refuses new requests", async || {
        slow("staying", 0).send().await.summary() == "503 shutting_down"
    })
    .await;
    leaving.reset();

    assert_eq!(staying.response().await.unwrap().summary(), RAN);
    assert!(server.wait_for_exit().await.success());
    for user in ["gone", "leaving", "staying"] {
        expect!(other.from(user) => REPLAYED);
    }
    assert_eq!((started(&server), other.run_count()), (3, 0));
}
