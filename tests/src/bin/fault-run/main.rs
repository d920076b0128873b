//! Sends colliding keys to three app processes, injects seeded faults, and checks the history.
//!
//! Everything runs on loopback, and stops when both the requests and the faults are complete.

mod apps;
mod checkout;
mod cost;
mod fault;
mod modes;
mod orders;
mod plan;
mod report;
mod timeline;
mod transactions;

use std::{process::ExitCode, time::Instant};

use clap::{Parser, Subcommand};

/// Runs all three modes on a store under faults, and checks that no repeat runs.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Args {
    #[command(flatten)]
    modes: modes::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Runs `transaction` handlers on PostgreSQL, and checks that each order has exactly one row.
    Transactions(transactions::Options),
    /// Runs handlers with steps, and checks each order's charge, row and email.
    Checkout(checkout::Options),
    /// One app process of the default run.
    App(modes::app::Options),
    /// One app process of the `transactions` run.
    OrderApp(transactions::app::Options),
    /// One app process of the `checkout` run.
    CheckoutApp(checkout::app::Options),
}

#[actix_web::main]
async fn main() -> ExitCode {
    let (args, start) = (Args::parse(), Instant::now());
    let report = match args.command {
        None => modes::execute_run(args.modes).await,
        Some(Command::Transactions(options)) => transactions::execute_run(options).await,
        Some(Command::Checkout(options)) => checkout::execute_run(options).await,
        Some(Command::App(options)) => return modes::app::serve_app(options).await,
        Some(Command::OrderApp(options)) => return transactions::app::serve_app(options).await,
        Some(Command::CheckoutApp(options)) => return checkout::app::serve_app(options).await,
    };
    println!("{report}, in {} s", start.elapsed().as_secs());
    if report.has_passed() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
