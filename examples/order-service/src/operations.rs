//! Health and metrics.

use std::time::Duration;

use actix_web::{HttpResponse, get, rt, web};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};
use no_repeat_runtime::NoRepeat;

pub fn routes(config: &mut web::ServiceConfig) {
    config.service((health, metrics));
}

#[get("/health")]
async fn health(guard: web::Data<NoRepeat>) -> HttpResponse {
    match guard.check().await {
        Ok(()) => HttpResponse::Ok().body("ok"),
        Err(_) => HttpResponse::ServiceUnavailable().body("the store is unavailable"),
    }
}

#[get("/metrics")]
async fn metrics(recorded: web::Data<PrometheusHandle>) -> HttpResponse {
    HttpResponse::Ok()
        .content_type("text/plain; version=0.0.4")
        .body(recorded.render())
}

/// Collects the guard's metrics from now on.
pub fn record_metrics() -> Result<PrometheusHandle, BuildError> {
    let seconds = [0.0002, 0.001, 0.005, 0.025, 0.1, 0.5, 1.0];
    let recorded = PrometheusBuilder::new()
        .set_buckets(&seconds)?
        .install_recorder()?;
    // Timings pile up until they are scraped, or sorted into their buckets here.
    let upkeep = recorded.clone();
    rt::spawn(async move {
        loop {
            rt::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(recorded)
}
