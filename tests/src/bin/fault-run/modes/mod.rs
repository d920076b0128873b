//! The run of all three modes, on Sentinel, a Cluster or PostgreSQL.

pub mod app;
mod check;
mod clients;
mod environment;
mod history;
mod replicated;

use clap::{Args, ValueEnum, value_parser};
use fastrand::Rng;

use self::{
    clients::{Clients, Workload},
    environment::Environment,
};
use crate::{plan::Plan, report::Report};

/// The mean time from one fault to the next with `--defaults`, in microseconds.
const MEAN_FAULT_INTERVAL: u64 = 2_800_000;

/// Where the guard keeps its keys.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum StoreTopology {
    Sentinel,
    Cluster,
    /// One PostgreSQL server, as an ordinary store.
    Postgres,
}

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    plan: Plan,
    /// The store.
    #[arg(long, value_enum, default_value_t = StoreTopology::Sentinel)]
    topology: StoreTopology,
    /// How many replicas the primary has. In a Cluster, only one of three primaries has any.
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(1..=4))]
    replicas: u8,
    #[command(flatten)]
    settings: app::Settings,
    /// With `--defaults`, how many slow calls each app runs at once in each mode.
    #[arg(long, default_value_t = 3, requires = "defaults")]
    slow_calls: usize,
    /// Control: run the handlers unguarded, so that the checker fails.
    #[arg(long)]
    no_guard: bool,
}

pub async fn execute_run(options: Options) -> Report {
    let (plan, settings, topology) = (&options.plan, options.settings, options.topology);
    let mut random = Rng::with_seed(plan.seed);
    let (weights, default_request_count) = match topology {
        StoreTopology::Postgres => (environment::POSTGRES_FAULT_WEIGHTS, 200_000),
        _ => (environment::REDIS_FAULT_WEIGHTS, 1_000_000),
    };
    let kinds = plan.choose_faults(weights, &mut random);
    let request_count = plan.requests.unwrap_or(default_request_count);
    let mut workload = Workload {
        timing: settings.to_timing(),
        slow_call_count: 0,
        request_interval: 0,
        no_guard: options.no_guard,
    };
    if workload.timing.has_defaults {
        let expected_duration = kinds.len() as u64 * MEAN_FAULT_INTERVAL;
        workload.request_interval = expected_duration / request_count.max(1);
        workload.slow_call_count = options.slow_calls;
    }
    println!("seed {} on {topology:?}", plan.seed);

    let mut environment = Environment::start(topology, options.replicas.into(), settings).await;
    let clients = Clients::start(random.fork(), environment.ports(), workload);
    for kind in kinds {
        environment.inject_fault(kind, &mut random).await;
    }
    let requests = clients.finish(request_count).await;
    check::check_history(&environment.into_history(requests).await)
}
