//! The run with steps: each order is charged once, has one row, and gets at least one email.

pub mod app;
mod check;
mod environment;
mod services;

use clap::Args;
use fastrand::Rng;

use self::environment::{Environment, FAULT_WEIGHTS};
use crate::{
    orders::clients::{Clients, Workload},
    plan::Plan,
    report::Report,
};

#[derive(Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    plan: Plan,
    /// Control: the handler calls the provider, the database and the mailer without steps.
    #[arg(long)]
    no_steps: bool,
}

pub async fn execute_run(options: Options) -> Report {
    let plan = &options.plan;
    let mut random = Rng::with_seed(plan.seed);
    let kinds = plan.choose_faults(FAULT_WEIGHTS, &mut random);
    println!("seed {} on Redis and PostgreSQL", plan.seed);

    let mut environment = Environment::start(options.no_steps).await;
    let clients = Clients::start(random.fork(), environment.ports(), Workload::Checkout);
    for kind in kinds {
        environment.inject_fault(kind, &mut random).await;
    }
    let orders = clients.finish(plan.requests.unwrap_or(100_000)).await;
    let (history, ledger) = environment.into_history(orders).await;
    check::check_history(&history, &ledger)
}
