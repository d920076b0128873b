//! The app under test. It logs the start and end of each run, with one write each.

use std::{
    collections::HashMap,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use actix_web::{App, HttpResponse, HttpServer, web};
use clap::{Args, value_parser};
use no_repeat_runtime::{NoRepeat, Store, no_repeat_commit};
use no_repeat_tests::{
    topology::Topology,
    work::{InvocationCounter, Work, header},
};

use super::history::{Run, Timing};
use crate::{apps::log_to_standard_error, fault::now_micros};

/// The guard's settings, which the run passes to its apps.
#[derive(Args, Clone, Copy)]
pub struct Settings {
    /// The window, the `in_flight` TTL and the lease, in seconds.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(3..=15))]
    ttl: u64,
    /// Use the guard's default TTLs, slow handlers and faults of up to 10 s. Any overlapping run is
    /// a violation.
    #[arg(long, conflicts_with = "ttl")]
    defaults: bool,
    /// Control: do not wait for replicas, so that failovers cause second runs.
    #[arg(long)]
    no_wait_for_replicas: bool,
}

impl Settings {
    pub fn to_timing(self) -> Timing {
        match self.defaults {
            true => Timing::DEFAULTS,
            false => Timing::from_ttl(self.ttl),
        }
    }

    pub fn to_arguments(self) -> Vec<String> {
        let mut arguments = vec![match self.defaults {
            true => "--defaults".into(),
            false => format!("--ttl={}", self.ttl),
        }];
        arguments.extend(
            self.no_wait_for_replicas
                .then(|| "--no-wait-for-replicas".into()),
        );
        arguments
    }
}

#[derive(Args)]
pub struct Options {
    port: u16,
    run_log: PathBuf,
    /// One Redis or PostgreSQL server, or several sentinels.
    #[arg(required = true)]
    urls: Vec<String>,
    /// The URLs are nodes of a Cluster.
    #[arg(long)]
    cluster: bool,
    #[command(flatten)]
    settings: Settings,
}

fn get_timing(work: &Work) -> Timing {
    *work.0.app_data().unwrap()
}

fn is_guarded(work: &Work) -> bool {
    !work.0.headers().contains_key("x-no-guard")
}

#[no_repeat_commit(
    expire = Duration::from_micros(get_timing(&work).window),
    key = (user_id, idempotency_key),
    when = is_guarded(&work),
)]
async fn window(work: Work, log: web::Data<File>) -> HttpResponse {
    run_handler(&work, &log).await
}

#[no_repeat_commit(
    mode = in_flight,
    expire = Duration::from_micros(get_timing(&work).lease),
    key = (user_id, idempotency_key),
    when = is_guarded(&work),
)]
async fn in_flight(work: Work, log: web::Data<File>) -> HttpResponse {
    run_handler(&work, &log).await
}

#[no_repeat_commit(
    mode = replay,
    expire = Duration::from_micros(get_timing(&work).record_ttl),
    on_failure = release,
    wait = "30ms",
    when = is_guarded(&work),
)]
async fn replay(work: Work, log: web::Data<File>) -> HttpResponse {
    run_handler(&work, &log).await
}

#[no_repeat_commit(key = (user_id, idempotency_key), when = is_guarded(&work))]
async fn default_window(work: Work, log: web::Data<File>) -> HttpResponse {
    run_handler(&work, &log).await
}

#[no_repeat_commit(mode = in_flight, key = (user_id, idempotency_key), when = is_guarded(&work))]
async fn default_in_flight(work: Work, log: web::Data<File>) -> HttpResponse {
    run_handler(&work, &log).await
}

/// `on_failure = release` lets a key run more than once, which gives more chances to overlap.
#[no_repeat_commit(mode = replay, on_failure = release, when = is_guarded(&work))]
async fn default_replay(work: Work, log: web::Data<File>) -> HttpResponse {
    run_handler(&work, &log).await
}

async fn run_handler(work: &Work, mut log: &File) -> HttpResponse {
    let id: u64 = work.header("x-id").unwrap();
    let mut log_event = |event| {
        let line = format!("{event} {id} {}\n", now_micros());
        log.write_all(line.as_bytes()).unwrap();
    };
    log_event("start");
    let status = work.run().await.status();
    log_event("end");
    HttpResponse::build(status).body(id.to_string())
}

fn create_store(options: &Options) -> Store {
    let topology = match &options.urls[..] {
        _ if options.cluster => Topology::Cluster,
        [url] if url.starts_with("postgres:") => {
            return Store::from_pool(sqlx::PgPool::connect_lazy(url).unwrap());
        }
        [_] => Topology::Single,
        _ => Topology::Sentinel,
    };
    topology.store(&options.urls)
}

pub async fn serve_app(options: Options) -> ExitCode {
    log_to_standard_error();
    let timing = options.settings.to_timing();
    let mut builder = NoRepeat::builder(create_store(&options))
        .user_id(|request| header::<u64>(request, "x-user"))
        .wait_for_replicas(!options.settings.no_wait_for_replicas);
    if !timing.has_defaults {
        builder = builder.lease(Duration::from_micros(timing.lease));
    }
    let guard = builder.build();
    let log = web::Data::new(File::options().append(true).open(options.run_log).unwrap());
    let app = move || {
        let [window_route, in_flight_route, replay_route] = match timing.has_defaults {
            true => [
                web::to(default_window),
                web::to(default_in_flight),
                web::to(default_replay),
            ],
            false => [web::to(window), web::to(in_flight), web::to(replay)],
        };
        let app = App::new().app_data(guard.clone()).app_data(log.clone());
        app.app_data(web::Data::new(InvocationCounter::default()))
            .app_data(timing)
            .route("/window", window_route)
            .route("/in_flight", in_flight_route)
            .route("/replay", replay_route)
    };
    let server = HttpServer::new(app).workers(2);
    let server = server.bind(("127.0.0.1", options.port)).unwrap();
    server.run().await.unwrap();
    ExitCode::SUCCESS
}

/// The runs in a log, by the id of their request.
pub fn read_runs(run_log: &Path) -> HashMap<u64, Vec<Run>> {
    let mut runs = HashMap::<_, Vec<Run>>::new();
    for line in std::fs::read_to_string(run_log).unwrap().lines() {
        let [event, id, time] = line.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let (runs, time) = (
            runs.entry(id.parse().unwrap()).or_default(),
            time.parse().unwrap(),
        );
        match runs.last_mut() {
            Some(run) if event == "end" => run.end = Some(time),
            _ => runs.push(Run {
                start: time,
                end: None,
            }),
        }
    }
    runs
}
