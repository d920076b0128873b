//! What the stores cost in time and memory.

use std::{process, thread, time::Instant};

use actix_web::{App, rt::System, test};
use futures_util::future::join_all;
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};
use no_repeat_tests::{process::resident_kib, redis::Redis};

use crate::{median, print_table_header, server};

/// Sends a request for each of `keys` through the test service, 100 at a time.
async fn send(guard: &NoRepeat, path: &str, keys: std::ops::Range<usize>) {
    #[no_repeat_commit(expire = 1, key = user_id)]
    async fn brief() -> actix_web::HttpResponse {
        server::bare().await
    }
    let app = App::new()
        .app_data(guard.clone())
        .configure(server::add_our_routes);
    let app = test::init_service(app.route("/brief", actix_web::web::to(brief))).await;
    for first in keys.step_by(100) {
        let calls = (first..first + 100).map(async |key| {
            let request = test::TestRequest::post()
                .uri(path)
                .insert_header(("idempotency-key", key));
            assert_eq!(
                test::call_service(&app, request.to_request())
                    .await
                    .status(),
                201
            );
        });
        join_all(calls).await;
    }
}

pub async fn run(rounds: usize) {
    const KEYS: usize = 200_000;
    let cores = thread::available_parallelism().unwrap().get();
    print_table_header(
        "The memory store, in µs of a core:",
        &[
            "Threads",
            "`try_lock` and `release`",
            "A `window` request's guard",
        ],
    );
    for threads in [1, 2, 16] {
        let each = KEYS / threads;
        let time = |work: fn(&NoRepeat, std::ops::Range<usize>)| {
            median((0..rounds).map(|_| {
                let (guard, start) = (&server::build_guard(Store::memory()), Instant::now());
                thread::scope(|scope| {
                    for thread in 0..threads {
                        scope.spawn(move || work(guard, thread * each..(thread + 1) * each));
                    }
                });
                start.elapsed().as_secs_f64() * 1e6 * threads.min(cores) as f64 / KEYS as f64
            }))
        };
        let lock = time(|guard, keys| {
            System::new().block_on(async {
                for key in keys {
                    let lock = guard.try_lock(key.to_string(), server::TTL).await;
                    lock.unwrap().unwrap().release().await.unwrap();
                }
            });
        });
        let guarded =
            time(|guard, keys| System::new().block_on(send(guard, "/window/no-repeat", keys)));
        let bare = time(|guard, keys| System::new().block_on(send(guard, "/bare", keys)));
        println!("| {threads} | {lock:.2} | {:.2} |", guarded - bare);
    }

    print_table_header("Redis memory:", &["Mode", "Bytes per key"]);
    for mode in ["window", "replay"] {
        let redis = Redis::start().await;
        let before = redis.read_statistic("used_memory:").await;
        send(
            &server::build_guard(redis.store()),
            &format!("/{mode}/no-repeat"),
            0..100_000,
        )
        .await;
        println!(
            "| {mode} | {} |",
            (redis.read_statistic("used_memory:").await - before) / 100_000
        );
    }
}

pub async fn soak() {
    let title = "Resident MiB over distinct keys with `expire = 1`:";
    print_table_header(
        title,
        &[
            "Store",
            "2,000,000",
            "4,000,000",
            "6,000,000",
            "8,000,000",
            "10,000,000",
        ],
    );
    let redis = Redis::start().await;
    for (name, store) in [
        ("Redis (app + server)", redis.store()),
        ("memory", Store::memory()),
    ] {
        let guard = server::build_guard(store);
        print!("| {name} |");
        for step in 0..5 {
            send(&guard, "/brief", step * 2_000_000..(step + 1) * 2_000_000).await;
            print!(" {}", resident_kib(process::id()) / 1024);
            if name != "memory" {
                print!(" + {}", resident_kib(redis.process.id()) / 1024);
            }
            print!(" |");
        }
        println!();
    }
}
