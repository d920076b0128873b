//! The server on actix-web.

use std::{
    cell::RefCell,
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use actix_web::{
    App, HttpServer, body::SizedStream, http::StatusCode, middleware::Compress, rt::System, web,
};
pub use actix_web::{
    HttpRequest, HttpResponse,
    dev::ServerHandle as Server,
    web::{Bytes, Json, Path, Query, ServiceConfig},
};
use futures_util::{Stream, StreamExt};
pub use no_repeat_runtime::{Builder, no_repeat_commit};
use no_repeat_runtime::{Middleware, Policy};
pub use no_repeat_tests::work::{Work, header};

pub use crate::common::*;

/// Routes that send every path to this handler.
macro_rules! routes {
    ($handler:expr) => {
        |config: &mut ServiceConfig| {
            config.route("/{path:.*}", actix_web::web::to($handler));
        }
    };
}

pub trait Routes: Fn(&mut ServiceConfig) + Clone + Send + 'static {}
impl<F: Fn(&mut ServiceConfig) + Clone + Send + 'static> Routes for F {}

thread_local! {
    /// The guard of the app that this thread is configuring.
    static GUARD: RefCell<Option<NoRepeat>> = const { RefCell::new(None) };
}

/// The middleware of the server's guard. Call it while routes are configured.
pub fn create_middleware(policy: Policy) -> Middleware {
    GUARD.with_borrow(|guard| guard.as_ref().unwrap().enforce(policy))
}

/// The same routes under the middleware from `create`.
pub fn wrap(
    create: impl Fn() -> Middleware + Clone + Send + 'static,
    routes: impl Routes,
) -> impl Routes {
    move |config: &mut ServiceConfig| {
        config.service(web::scope("").configure(routes.clone()).wrap(create()));
    }
}

/// Routes that send every path to [`Work`].
pub fn unguarded() -> impl Routes {
    routes!(async |work: Work| work.run().await)
}

/// `routes`, or in a middleware run their equivalent under the middleware with `options`.
pub fn select_form(routes: impl Routes + Copy, options: &'static str) -> impl Routes + Copy {
    move |config: &mut ServiceConfig| match find_middleware_policy(options) {
        Some(policy) => enforce(policy, unguarded())(config),
        None => routes(config),
    }
}

/// The same routes under middleware that compresses responses.
pub fn compressed(routes: impl Routes) -> impl Routes {
    move |config: &mut ServiceConfig| {
        let scope = web::scope("").configure(routes.clone());
        config.service(scope.wrap(Compress::default()));
    }
}

/// A response with header lines such as `location: /orders/1`.
pub fn respond(status: u16, lines: &[&str], body: impl Into<Bytes>) -> HttpResponse {
    let mut response = HttpResponse::build(StatusCode::from_u16(status).unwrap());
    for line in lines {
        response.append_header(line.split_once(": ").unwrap());
    }
    response.body(body.into())
}

/// A 201 whose body is a stream, of a known `length` or not.
pub fn streamed(length: Option<u64>, chunks: impl Stream<Item = Bytes> + 'static) -> HttpResponse {
    let chunks = chunks.map(Ok::<_, io::Error>);
    match length {
        Some(length) => HttpResponse::Created().body(SizedStream::new(length, chunks)),
        None => HttpResponse::Created().streaming(chunks),
    }
}

/// The status of a response as `is_failure` sees it.
pub fn status(response: &HttpResponse<()>) -> u16 {
    response.status().as_u16()
}

pub fn serve(workers: usize, guard: Builder, routes: impl Routes) -> TestServer {
    // Each type of factory would get its own copy of actix-web's server code.
    let routes = Mutex::new(routes);
    let configure = move |config: &mut ServiceConfig| routes.lock().unwrap()(config);
    start_server(workers, guard, Arc::new(configure))
}

fn start_server(
    workers: usize,
    guard: Builder,
    configure: Arc<dyn Fn(&mut ServiceConfig) + Send + Sync>,
) -> TestServer {
    let (guard, counter) = (guard.build(), Arc::new(InvocationCounter::default()));
    let data = (guard.clone(), web::Data::from(counter.clone()));
    let log = LogWriter::default();
    let worker_log = log.clone();
    let app = move || {
        worker_log.capture_thread();
        let app = App::new().app_data(data.0.clone()).app_data(data.1.clone());
        GUARD.set(Some(data.0.clone()));
        let app = app.configure(&*configure);
        GUARD.take();
        app
    };
    let (started, start) = mpsc::channel();
    thread::spawn(move || {
        System::new().block_on(async {
            let server = HttpServer::new(app).workers(workers).disable_signals();
            let server = server.backlog(4096).bind("127.0.0.1:0").unwrap();
            let (port, server) = (server.addrs()[0].port(), server.run());
            started.send((port, server.handle())).unwrap();
            server.await
        })
    });
    let (port, server) = start.recv().unwrap();
    TestServer {
        port,
        guard,
        counter,
        server,
        log,
    }
}
