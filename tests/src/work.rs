//! A handler's body that counts its runs, and does what the request's headers say.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    str::FromStr,
    sync::atomic::{AtomicUsize, Ordering},
};

use actix_web::{FromRequest, HttpRequest, HttpResponse, dev::Payload, http::StatusCode, web};
use tokio::sync::watch;

use crate::{ms, sleep, wait_until};

/// Counts the handler runs of one app. It is registered as `web::Data`.
#[derive(Default)]
pub struct InvocationCounter {
    started: AtomicUsize,
    finished: AtomicUsize,
    is_resumed: watch::Sender<bool>,
}

impl InvocationCounter {
    /// How many handlers have started.
    pub fn run_count(&self) -> usize {
        self.started.load(Ordering::SeqCst)
    }

    /// How many have reached their end.
    pub fn finished_count(&self) -> usize {
        self.finished.load(Ordering::SeqCst)
    }

    /// Waits until this many have started.
    pub async fn wait_for_runs(&self, count: usize) {
        wait_until("the handler starts", async || self.run_count() >= count).await;
    }

    /// Resumes the handlers that `x-pause` has paused, and all later ones.
    pub fn resume_handlers(&self) {
        self.is_resumed.send_replace(true);
    }

    /// Waits until [`Self::resume_handlers`] is called.
    pub async fn wait_for_resume(&self) {
        let _ = self
            .is_resumed
            .subscribe()
            .wait_for(|is_resumed| *is_resumed)
            .await;
    }

    /// Returns 201 and the number of this run, unless a `header` says otherwise: `x-pause` waits to
    /// be resumed, `x-sleep` and `x-block` take milliseconds, `x-panic` panics, `x-status` is the status.
    pub async fn run(&self, header: impl Fn(&str) -> Option<u64>) -> (u16, String) {
        let number = self.started.fetch_add(1, Ordering::SeqCst) + 1;
        if header("x-pause").is_some() {
            self.wait_for_resume().await;
        }
        if let Some(time) = header("x-sleep") {
            sleep(ms(time)).await;
        }
        if let Some(time) = header("x-block") {
            std::thread::sleep(ms(time));
        }
        assert!(
            header("x-panic").is_none(),
            "the request has an x-panic header"
        );
        self.finished.fetch_add(1, Ordering::SeqCst);
        let status = header("x-status").unwrap_or(201);
        (status.try_into().unwrap(), format!("run {number}"))
    }
}

/// The value of a request's header.
#[must_use]
pub fn header<T: FromStr>(request: &HttpRequest, name: &str) -> Option<T> {
    request.headers().get(name)?.to_str().ok()?.parse().ok()
}

/// A handler's argument.
#[derive(Debug)]
pub struct Work(pub HttpRequest);

impl Work {
    /// The app's counter.
    #[must_use]
    pub fn counter(&self) -> web::Data<InvocationCounter> {
        self.0
            .app_data::<web::Data<InvocationCounter>>()
            .unwrap()
            .clone()
    }

    /// The value of one of the request's headers.
    #[must_use]
    pub fn header<T: FromStr>(&self, name: &str) -> Option<T> {
        header(&self.0, name)
    }

    /// Responds as [`InvocationCounter::run`] says.
    pub async fn run(&self) -> HttpResponse {
        let (status, body) = self.counter().run(|name| self.header(name)).await;
        HttpResponse::build(StatusCode::from_u16(status).unwrap()).body(body)
    }
}

impl FromRequest for Work {
    type Error = Infallible;
    type Future = Ready<Result<Self, Infallible>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Ok(Self(request.clone())))
    }
}
