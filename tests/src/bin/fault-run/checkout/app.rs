//! The app under test: one handler that charges, inserts an order and sends an email.

use std::process::ExitCode;

use actix_web::{
    App, Error, HttpResponse, HttpServer,
    error::{ErrorInternalServerError, ErrorServiceUnavailable},
    web,
};
use clap::Args;
use no_repeat_runtime::{NoRepeat, Store, Submission, no_repeat_commit};
use no_repeat_tests::{
    ms, sleep,
    work::{Work, header},
};
use sqlx::{PgConnection, PgPool};

use super::services::{ServiceCall, ServiceClient};
use crate::{
    apps::log_to_standard_error,
    orders::{LEASE, history::format_receipt, table},
};

/// The number of points at which [`Checkout::pass_checkpoint`] is called.
const CHECKPOINT_COUNT: u64 = 4;

#[derive(Args)]
pub struct Options {
    port: u16,
    redis_url: String,
    database_url: String,
    services_port: u16,
    #[arg(long)]
    no_steps: bool,
}

/// One worker's clients.
struct Shop {
    pool: PgPool,
    services: ServiceClient,
}

/// The three effects of one request, which both handlers share.
struct Checkout<'a> {
    work: &'a Work,
    shop: &'a Shop,
    amount: u64,
}

/// A row's id, and the id of the request that inserted it.
type SavedOrder = (u64, u64);

impl Checkout<'_> {
    fn get_header(&self, name: &str) -> u64 {
        self.work.header(name).unwrap()
    }

    async fn call_service(&self, path: &str, idempotency_key: &str) -> Result<(), Error> {
        let call = ServiceCall {
            idempotency_key: idempotency_key.into(),
            user: self.get_header("x-user"),
            order_key: self.get_header("idempotency-key"),
            amount: self.amount,
        };
        self.shop.services.send_call(path, &call).await
    }

    async fn save_order(&self, connection: &mut PgConnection) -> Result<SavedOrder, Error> {
        let parameters = table::get_parameters(self.work, self.amount as i64);
        let row_id = table::insert_order(connection, parameters).await;
        let row_id = row_id.map_err(ErrorServiceUnavailable)?;
        Ok((row_id as u64, self.get_header("x-id")))
    }

    /// At the checkpoint that `x-id` selects, sleeps for `x-sleep`, and fails if `x-status` is 500.
    /// So kills, pauses and failures occur between any two effects.
    async fn pass_checkpoint(&self, index: u64) -> Result<(), Error> {
        if self.get_header("x-id") % CHECKPOINT_COUNT == index {
            sleep(ms(self.get_header("x-sleep"))).await;
            if self.get_header("x-status") == 500 {
                return Err(ErrorInternalServerError("the request asked for a failure"));
            }
        }
        Ok(())
    }
}

fn build_response((row_id, attempt_id): SavedOrder) -> HttpResponse {
    let (body, location) = format_receipt(row_id, attempt_id);
    (HttpResponse::Created().insert_header(("location", location))).body(body)
}

#[no_repeat_commit(mode = replay)]
async fn check_out_with_steps(
    work: Work,
    amount: web::Json<u64>,
    submission: Submission,
    shop: web::Data<Shop>,
) -> Result<HttpResponse, Error> {
    let checkout = Checkout {
        work: &work,
        shop: &shop,
        amount: *amount,
    };
    let charge = async |key: &str| checkout.call_service("/charges", key).await;
    submission.run_step("charge", charge).await?;
    checkout.pass_checkpoint(0).await?;

    let mut tx = shop.pool.begin().await.map_err(ErrorServiceUnavailable)?;
    let save = async |tx: &mut PgConnection| checkout.save_order(tx).await;
    let order = submission.run_sql_step("save", &mut *tx, save).await?;
    checkout.pass_checkpoint(1).await?;
    tx.commit().await.map_err(ErrorServiceUnavailable)?;
    checkout.pass_checkpoint(2).await?;

    let email = async |key: &str| checkout.call_service("/emails", key).await;
    submission.run_step("email", email).await?;
    checkout.pass_checkpoint(3).await?;
    Ok(build_response(order))
}

/// Each run sends a new key to the provider, as its SDK does by default. It never fails on request,
/// so every double comes from a fault.
#[no_repeat_commit(mode = replay, on_failure = release)]
async fn check_out_without_steps(
    work: Work,
    amount: web::Json<u64>,
    shop: web::Data<Shop>,
) -> Result<HttpResponse, Error> {
    let checkout = Checkout {
        work: &work,
        shop: &shop,
        amount: *amount,
    };
    let provider_key = checkout.get_header("x-id").to_string();
    checkout.call_service("/charges", &provider_key).await?;
    let mut tx = shop.pool.begin().await.map_err(ErrorServiceUnavailable)?;
    let order = checkout.save_order(&mut tx).await?;
    tx.commit().await.map_err(ErrorServiceUnavailable)?;
    sleep(ms(checkout.get_header("x-sleep"))).await;
    checkout.call_service("/emails", &provider_key).await?;
    Ok(build_response(order))
}

pub async fn serve_app(options: Options) -> ExitCode {
    log_to_standard_error();
    let pool = table::create_pool(&options.database_url);
    let guard = NoRepeat::builder(Store::redis(&options.redis_url).unwrap())
        .database(pool.clone())
        .user_id(|request| header::<u64>(request, "x-user"))
        .lease(LEASE)
        .build();
    let app = move || {
        let route = match options.no_steps {
            true => web::to(check_out_without_steps),
            false => web::to(check_out_with_steps),
        };
        let shop = Shop {
            pool: pool.clone(),
            services: ServiceClient::new(options.services_port),
        };
        App::new()
            .app_data(guard.clone())
            .app_data(web::Data::new(shop))
            .route("/orders", route)
    };
    let server = HttpServer::new(app).workers(2);
    let server = server.bind(("127.0.0.1", options.port)).unwrap();
    server.run().await.unwrap();
    ExitCode::SUCCESS
}
