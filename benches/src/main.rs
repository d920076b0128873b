//! The benchmarks. They print Markdown, run on loopback, and need Linux, `wrk` and the tests' servers.

mod axum_server;
mod bodies;
mod build;
mod chart;
mod checkout;
mod features;
mod floor;
mod functions;
mod instructions;
mod libraries;
mod load;
mod peers;
mod scenarios;
mod server;
mod sql;
mod sql_server;
mod store_server;
mod stores;

use clap::{Parser, ValueEnum};

#[derive(Parser)]
struct Args {
    /// Which to run. The default is all.
    parts: Vec<Part>,
    /// Each figure is the median of this many interleaved rounds.
    #[arg(long, default_value_t = 9)]
    rounds: usize,
    /// Keep to the rows of the load tables whose route holds one of these words.
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Be the server: its port, its topology, then the URLs.
    #[arg(long, num_args = 3.., hide = true)]
    serve: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The instructions that each guard adds to a request. It needs valgrind.
    Instructions,
    /// A new key in each request, with 64 connections. Draws the chart.
    Fresh,
    /// The same with 1 and 8 connections.
    Connections,
    /// The same with 10,000 connections.
    ManyConnections,
    /// Refusals and replays, of one key and of many.
    Repeats,
    /// A replica, a Cluster and a delayed link.
    Topologies,
    /// `replay` on axum. axum-idempotent needs Redis 7.4 or later.
    Axum,
    /// A plain function.
    Functions,
    /// `transaction` on PostgreSQL, on fresh keys and under a storm of repeats.
    Transactions,
    /// An SQL table as the store, on each database.
    SqlStore,
    /// A three-step checkout on Redis and PostgreSQL.
    Steps,
    /// Many steps, and encrypted records.
    Features,
    /// `transaction` with 10,000,000 rows in the table, and the table's size under steady load.
    Table,
    /// Memory use over 10,000,000 keys. It comes before the parts that grow this process.
    Soak,
    /// The key's cost for JSON, forms and uploads.
    Bodies,
    /// The memory store under many threads, and Redis bytes per key.
    Stores,
    /// Build time and size of an app with 200 handlers.
    Build,
}

#[actix_web::main]
async fn main() {
    let args = Args::parse();
    if let [port, topology, urls @ ..] = &args.serve[..] {
        let port = port.parse().unwrap();
        return match topology.as_str() {
            "axum" => axum_server::serve(port, urls[0].clone()),
            "postgres" => sql_server::serve(port, urls).await,
            "sql-store" => store_server::serve(port, &urls[0]).await,
            _ => server::serve(port, topology, urls).await,
        };
    }
    let plan = load::Plan {
        rounds: args.rounds,
        only: args.only,
    };
    let all = Part::value_variants();
    for part in if args.parts.is_empty() {
        all
    } else {
        &args.parts
    } {
        match part {
            Part::Fresh => scenarios::fresh(&plan).await,
            Part::Connections => scenarios::connections(&plan).await,
            Part::ManyConnections => scenarios::compare_many_connections(&plan).await,
            Part::Repeats => scenarios::repeats(&plan).await,
            Part::Topologies => scenarios::topologies(&plan).await,
            Part::Axum => scenarios::axum(&plan).await,
            Part::Functions => functions::run(plan.rounds).await,
            Part::Transactions => sql::compare(&plan).await,
            Part::Instructions => instructions::run(&plan).await,
            Part::SqlStore => sql::compare_stores(&plan).await,
            Part::Steps => sql::compare_checkouts(&plan).await,
            Part::Features => features::run(plan.rounds).await,
            Part::Table => sql::large_table(&plan).await,
            Part::Bodies => bodies::run(plan.rounds).await,
            Part::Stores => stores::run(plan.rounds).await,
            Part::Soak => stores::soak().await,
            Part::Build => build::run(plan.rounds),
        }
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Starts a Markdown table.
fn print_table_header(title: &str, columns: &[&str]) {
    println!(
        "\n{title}\n\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}
