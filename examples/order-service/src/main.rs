//! A small shop that shows no-repeat at work. `api.rs`, `transactions.rs` and `checkout.rs` have
//! the guarded handlers to copy.

mod api;
mod assets;
mod auth;
mod checkout;
mod database;
mod demo;
mod form;
mod operations;
mod order;
mod transactions;

use std::{error::Error, io::IsTerminal, process::ExitCode};

use actix_web::{App, HttpServer, middleware::DefaultHeaders, web::Data};
use clap::Parser;
use no_repeat_runtime::{NoRepeat, Store};

use crate::{auth::Signer, database::Database};

/// A small shop that shows no-repeat at work.
#[derive(Parser)]
struct Args {
    /// The Redis for the guard's keys. Without it they stay in this process.
    #[arg(long, env = "REDIS_URL", hide_env_values = true)]
    redis_url: Option<String>,
    /// An SQLite file, or a postgres:// URL. Instances with the same database and Redis act as
    /// one service.
    #[arg(long, default_value = "orders.db")]
    database: String,
    /// The address to listen on.
    #[arg(long, default_value = "127.0.0.1:8080")]
    bind: String,
}

#[actix_web::main]
async fn main() -> ExitCode {
    let outcome = match Args::try_parse() {
        Ok(args) => serve(args).await,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(mistake) => {
            let text = mistake.to_string().replacen("error: ", "", 1);
            Err(format!("{} (see --help)", text.lines().next().unwrap_or_default()).into())
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn serve(args: Args) -> Result<(), Box<dyn Error>> {
    let store = match args.redis_url.filter(|url| !url.is_empty()) {
        Some(url) => Store::redis(url)?,
        None => Store::memory(),
    };
    let database = Database::open(&args.database).await?;
    // Handlers with `transaction` keep their keys in the database, and the others in the store.
    let builder = match &database {
        Database::Sqlite(pool) => NoRepeat::builder(store).database(pool.clone()),
        Database::Postgres(pool) => NoRepeat::builder(store).database(pool.clone()),
    };
    let guard = builder
        .user_id(auth::user_id)
        .session(auth::session)
        .trusted_proxies([])
        .build();
    guard
        .check()
        .await
        .map_err(|error| format!("cannot use {error}"))?;

    let signer = Data::new(Signer::new(&database.signing_key().await?)?);
    let metrics = Data::new(operations::record_metrics()?);
    let shutdown = guard.shutdown_signal();
    let data = Data::new(database.clone());
    let app = move || {
        App::new()
            .app_data(Data::new(guard.clone()))
            .app_data(data.clone())
            .app_data(signer.clone())
            .app_data(metrics.clone())
            .wrap(DefaultHeaders::new().add(("content-security-policy", "default-src 'self'")))
            .service(auth::new_guest)
            .configure(api::routes)
            .configure(assets::routes)
            .configure(|config| checkout::routes(config, &guard))
            // This comes before the `/demo` scope, which would answer for all paths below it.
            .configure(|config| transactions::routes(config, &data))
            .configure(demo::routes)
            .configure(form::routes)
            .configure(operations::routes)
    };
    let server = HttpServer::new(app)
        .shutdown_signal(shutdown)
        .bind(&args.bind)
        .map_err(|error| format!("cannot listen on {}: {error}", args.bind))?;

    print_what_to_try(&format!("http://{}", server.addrs()[0]));
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    log.with_ansi(std::io::stderr().is_terminal()).init();
    server.run().await?;
    // Recent rows are in the write-ahead log, and a copy of the file alone would lack them.
    if let Database::Sqlite(pool) = database {
        sqlx::raw_sql("PRAGMA wal_checkpoint")
            .execute(&pool)
            .await?;
    }
    Ok(())
}

fn print_what_to_try(url: &str) {
    println!(
        r#"The order service is at {url}
Open that in a browser, or send one order twice:

  TOKEN=$(curl -s -X POST {url}/guests | cut -d'"' -f4)
  for click in 1 2; do
    curl -s {url}/orders -H "Authorization: Bearer $TOKEN" \
      -H 'Content-Type: application/json' -d '{{"sku": "tea", "quantity": 1}}'; echo
  done
  curl -s {url}/orders -H "Authorization: Bearer $TOKEN"
"#
    );
}
