//! Counts the instructions that a guard adds to a request, with callgrind. Unlike time, they repeat.

use std::{fs, path::Path, process::Command};

use no_repeat_tests::{
    client::{Connection, Request},
    redis::Redis,
};

use crate::{
    load::{Plan, Target},
    print_table_header,
};

const REQUEST_COUNT: u64 = 1000;
const ACTIX_ROUTES: [&str; 12] = [
    "window/no-repeat",
    "window/rslock",
    "window/floor",
    "in_flight/no-repeat",
    "in_flight/rslock",
    "in_flight/floor",
    "replay/no-repeat",
    "replay/middleware",
    "replay/idempotency-kit",
    "replay/idempotent",
    "replay/floor",
    "unguarded/middleware",
];
const AXUM_ROUTES: [&str; 7] = [
    "window/no-repeat",
    "in_flight/no-repeat",
    "replay/no-repeat",
    "replay/middleware",
    "replay/idempotency-kit",
    "replay/idempotent-layer",
    "unguarded/middleware",
];

/// One worker, one connection, and a new key in each request.
pub async fn run(plan: &Plan) {
    for (topology, routes) in [("server", &ACTIX_ROUTES[..]), ("axum", &AXUM_ROUTES)] {
        let (redis, directory) = (Redis::start().await, tempfile::tempdir().unwrap());
        // The profiles stay in this directory, if it is set.
        let directory = std::env::var_os("PROFILE_DIRECTORY")
            .map_or(directory.path().into(), std::path::PathBuf::from);
        let output = directory.join(topology);
        let mut valgrind = Command::new("valgrind");
        valgrind.args([
            "--tool=callgrind",
            &format!("--callgrind-out-file={}", output.display()),
        ]);
        valgrind
            .arg(std::env::current_exe().unwrap())
            .env("WORKER_COUNT", "1");
        let target = Target::start_with(valgrind, topology, &[redis.url()], &[]).await;

        print_table_header(
            &format!("Instructions that the guard adds, on {topology}:"),
            &["Route", "Instructions"],
        );
        let bare = count_instructions(&target, "bare", &output).await;
        for route in routes.iter().filter(|route| plan.includes(route)) {
            println!(
                "| {route} | {} |",
                count_instructions(&target, route, &output).await - bare
            );
        }
    }
}

/// The server's instructions for one request to `route`.
async fn count_instructions(target: &Target<'_>, route: &str, output: &Path) -> i64 {
    let mut connection = Connection::open(target.port).await.unwrap();
    let request = Request::new("POST", target.port, &format!("/{route}"));
    // The first round warms up. vgdb passes each command to callgrind.
    for (count, command) in [(200, "zero"), (REQUEST_COUNT, "dump")] {
        for _ in 0..count {
            let key = format!("{:036x}", fastrand::u128(..));
            assert_eq!(
                connection
                    .send(&request.header("idempotency-key", key))
                    .await
                    .unwrap()
                    .status,
                201,
                "{route}"
            );
        }
        let process = format!("--pid={}", target.server.id());
        assert!(
            Command::new("vgdb")
                .args([&process, command])
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let mut dumps = (1..100).map(|number| output.with_extension(number.to_string()));
    let dump = dumps.find(|path| path.exists()).unwrap();
    let profile = fs::read_to_string(&dump).unwrap();
    fs::rename(dump, output.with_extension(route.replace('/', "-"))).unwrap();
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("summary: "));
    total.unwrap().parse::<i64>().unwrap() / REQUEST_COUNT as i64
}
