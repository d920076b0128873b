//! A payments API whose handlers know nothing of retries. One line of middleware guards them all.
//!
//! `cargo run -p no-repeat-examples --example middleware` prints a request to send twice. An
//! argument names another address to listen on.

use std::{sync::Mutex, time::Duration};

use actix_web::{App, HttpServer, Responder, get, post, web};
use no_repeat_runtime::{NoRepeat, Policy, Store};
use serde::{Deserialize, Serialize};

const API: Policy = Policy::replay()
    .optional_key()
    .wait(Duration::from_secs(30));

#[derive(Clone, Deserialize, Serialize)]
struct Charge {
    #[serde(skip_deserializing)]
    id: String,
    amount: u64,
}

type Charges = web::Data<Mutex<Vec<Charge>>>;

#[post("/v1/charges")]
async fn create_charge(
    web::Form(mut charge): web::Form<Charge>,
    charges: Charges,
) -> impl Responder {
    // A slow bank.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let mut charges = charges.lock().unwrap();
    charge.id = format!("ch_{}", charges.len() + 1);
    charges.push(charge.clone());
    web::Json(charge)
}

#[get("/v1/charges")]
async fn list_charges(charges: Charges) -> impl Responder {
    web::Json(charges.lock().unwrap().clone())
}

#[actix_web::main]
async fn main() -> std::io::Result<()> {
    let (guard, charges) = (
        NoRepeat::builder(Store::memory()).build(),
        Charges::default(),
    );
    let shutdown = guard.shutdown_signal();
    let app = move || {
        App::new()
            .app_data(charges.clone())
            .service((create_charge, list_charges))
            .wrap(guard.enforce(API))
    };
    let address = std::env::args().nth(1);
    let server = HttpServer::new(app).bind(address.as_deref().unwrap_or("127.0.0.1:8080"))?;
    println!(
        "curl {}/v1/charges -H 'Idempotency-Key: 1' -d amount=100",
        server.addrs()[0]
    );
    server.shutdown_signal(shutdown).run().await
}
