//! A mock payment provider and a mock mailer, on one loopback port, and their client.

use std::{cell::RefCell, collections::HashMap, io, sync::Mutex};

use actix_web::{
    App, Error, HttpResponse, HttpServer,
    error::{ErrorServiceUnavailable, ErrorUnprocessableEntity},
    web,
};
use no_repeat_tests::{
    client::{Connection, post},
    ms,
    process::free_port,
};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

/// The body of a request to either service.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ServiceCall {
    pub idempotency_key: String,
    pub user: u64,
    /// The order's `Idempotency-Key`. Only the checker uses it.
    pub order_key: u64,
    pub amount: u64,
}

/// What the services have done.
#[derive(Default)]
pub struct Ledger {
    /// By `idempotency_key`.
    pub charges: HashMap<String, ServiceCall>,
    pub emails: Vec<ServiceCall>,
}

pub type SharedLedger = web::Data<Mutex<Ledger>>;

/// Charges once for each idempotency key, and rejects a known key with another amount.
async fn create_charge(call: web::Json<ServiceCall>, ledger: SharedLedger) -> HttpResponse {
    let mut ledger = ledger.lock().unwrap();
    let entry = ledger.charges.entry(call.idempotency_key.clone());
    match entry.or_insert_with(|| call.clone()).amount == call.amount {
        true => HttpResponse::Created().finish(),
        false => HttpResponse::UnprocessableEntity().finish(),
    }
}

/// Ignores the idempotency key, as most mailers do.
async fn send_email(call: web::Json<ServiceCall>, ledger: SharedLedger) -> HttpResponse {
    ledger.lock().unwrap().emails.push(call.0);
    HttpResponse::Created().finish()
}

/// Serves `/charges` and `/emails` until this process exits. Returns the port and the ledger.
pub fn start_services() -> (u16, SharedLedger) {
    let (port, ledger) = (free_port(), SharedLedger::default());
    let shared_ledger = ledger.clone();
    let server = HttpServer::new(move || {
        App::new()
            .app_data(shared_ledger.clone())
            .route("/charges", web::post().to(create_charge))
            .route("/emails", web::post().to(send_email))
    });
    let server = server.workers(1).disable_signals();
    actix_web::rt::spawn(server.bind(("127.0.0.1", port)).unwrap().run());
    (port, ledger)
}

/// One worker's client for the services.
pub struct ServiceClient {
    port: u16,
    idle_connections: RefCell<Vec<Connection>>,
}

impl ServiceClient {
    pub fn new(port: u16) -> Self {
        let idle_connections = RefCell::default();
        Self {
            port,
            idle_connections,
        }
    }

    /// Posts `call` to `path`. A rejected amount is 422, and any other failure is 503.
    pub async fn send_call(&self, path: &str, call: &ServiceCall) -> Result<(), Error> {
        let request = post(self.port, path).json(serde_json::to_vec(call)?);
        let idle_connection = self.idle_connections.borrow_mut().pop();
        let exchange = timeout(ms(1000), async {
            let mut connection = match idle_connection {
                Some(connection) => connection,
                None => Connection::open(self.port).await?,
            };
            let response = connection.send(&request).await?;
            self.idle_connections.borrow_mut().push(connection);
            io::Result::Ok(response.status)
        });
        match exchange.await {
            Ok(Ok(201)) => Ok(()),
            Ok(Ok(422)) => Err(ErrorUnprocessableEntity("the key has another amount")),
            _ => Err(ErrorServiceUnavailable("the service is unreachable")),
        }
    }
}
