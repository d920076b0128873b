//! The app under test: one handler that inserts an order.

use std::process::ExitCode;

use actix_web::{App, Error, HttpResponse, HttpServer, error::ErrorServiceUnavailable, web};
use clap::{Args, ValueEnum};
use no_repeat_runtime::{NoRepeat, no_repeat_commit};
use no_repeat_tests::work::{InvocationCounter, Work, header};
use sqlx::PgPool;

use super::libraries::Library;
use crate::{
    apps::log_to_standard_error,
    orders::{LEASE, history::format_receipt, table},
};

/// The options that the run passes to its apps.
#[derive(Args, Clone, Copy)]
pub struct Settings {
    /// The database library of the handler and of the guard's pool.
    #[arg(long, value_enum, default_value_t = Library::Sqlx)]
    pub library: Library,
    /// Control: the handler commits its own sqlx transaction, so orders are doubled.
    #[arg(long)]
    no_transaction: bool,
}

impl Settings {
    pub fn to_arguments(self) -> Vec<String> {
        let library = self.library.to_possible_value().unwrap();
        let mut arguments = vec![format!("--library={}", library.get_name())];
        arguments.extend(self.no_transaction.then(|| "--no-transaction".into()));
        arguments
    }
}

#[derive(Args)]
pub struct Options {
    port: u16,
    url: String,
    #[command(flatten)]
    settings: Settings,
}

#[no_repeat_commit(mode = replay, on_failure = release)]
async fn order_in_own_transaction(
    work: Work,
    amount: web::Json<i64>,
    pool: web::Data<PgPool>,
) -> Result<HttpResponse, Error> {
    let mut tx = pool.begin().await.map_err(ErrorServiceUnavailable)?;
    let row = table::insert_order(&mut tx, table::get_parameters(&work, *amount)).await;
    let response = build_response(&work, row.map_err(ErrorServiceUnavailable)?).await;
    if response.status().is_success() {
        tx.commit().await.map_err(ErrorServiceUnavailable)?;
    }
    Ok(response)
}

/// Sleeps and fails as the request's headers say, and returns the receipt for `row_id`.
pub async fn build_response(work: &Work, row_id: i64) -> HttpResponse {
    let (body, location) = format_receipt(row_id as u64, work.header("x-id").unwrap());
    let mut response = HttpResponse::build(work.run().await.status());
    response.insert_header(("location", location)).body(body)
}

pub async fn serve_app(options: Options) -> ExitCode {
    log_to_standard_error();
    let (pool, settings) = (table::create_pool(&options.url), options.settings);
    let guard = NoRepeat::builder(settings.library.create_store(&options.url))
        .user_id(|request| header::<u64>(request, "x-user"))
        .lease(LEASE)
        .build();
    let app = move || {
        let route = match settings.no_transaction {
            true => web::to(order_in_own_transaction),
            false => settings.library.create_route(),
        };
        App::new()
            .app_data(guard.clone())
            .app_data(web::Data::new(pool.clone()))
            .app_data(web::Data::new(InvocationCounter::default()))
            .route("/orders", route)
    };
    let server = HttpServer::new(app).workers(2);
    let server = server.bind(("127.0.0.1", options.port)).unwrap();
    server.run().await.unwrap();
    ExitCode::SUCCESS
}
