//! An axum server on a multi-threaded runtime of its own.

use std::{
    cell::RefCell,
    net::SocketAddr,
    sync::{Arc, mpsc},
    thread,
};

use axum::{Extension, Router, serve::ListenerExt};
use no_repeat_runtime::{
    Policy,
    axum::{MiddlewareLayer, NoRepeatLayer},
};
use tokio::{net::TcpSocket, sync::watch};

use super::{Builder, InvocationCounter, LogWriter, Routes, TestServer, get_log};

/// Stops a server. It holds whether the stop is to be graceful, once there is one.
pub struct Server(watch::Sender<Option<bool>>);

impl Server {
    /// Starts to stop at once. The future ends when the runtime and all its tasks are gone.
    pub fn stop(&self, is_graceful: bool) -> impl Future<Output = ()> {
        self.0.send_replace(Some(is_graceful));
        self.0.closed()
    }
}

pub fn serve(workers: usize, guard: Builder, routes: impl Routes) -> TestServer {
    start(workers, guard, |layer| {
        LAYER.set(Some(layer.clone()));
        let router = routes(Router::new()).layer(layer);
        LAYER.take();
        router
    })
}

thread_local! {
    /// The layer of the router that this thread is building.
    static LAYER: RefCell<Option<NoRepeatLayer>> = const { RefCell::new(None) };
}

/// The middleware of the server's guard. Call it while routes are added.
pub fn create_middleware(policy: Policy) -> MiddlewareLayer {
    LAYER.with_borrow(|layer| layer.clone().unwrap().enforce(policy))
}

impl TestServer {
    /// A server whose `app` places the guard's layer itself.
    pub fn with_app(guard: Builder, app: impl FnOnce(NoRepeatLayer) -> Router) -> Self {
        get_log();
        start(2, guard, app)
    }
}

fn start(workers: usize, guard: Builder, app: impl FnOnce(NoRepeatLayer) -> Router) -> TestServer {
    let ((guard, layer), counter) = (guard.build_layer(), Arc::new(InvocationCounter::default()));
    let (app, log) = (
        app(layer).layer(Extension(counter.clone())),
        LogWriter::default(),
    );
    let (port, server) = Server::start(workers, app, log.clone());
    TestServer {
        port,
        guard,
        counter,
        server,
        log,
    }
}

impl Server {
    fn start(workers: usize, app: Router, log: LogWriter) -> (u16, Self) {
        let ((started, start), (stop, stopped)) = (mpsc::channel(), watch::channel(None));
        let asked = async |mut stopped: watch::Receiver<_>, is_graceful| {
            let _ = stopped.wait_for(|stop| *stop == Some(is_graceful)).await;
        };
        thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            runtime.on_thread_start(move || log.capture_thread());
            let runtime = runtime.worker_threads(workers).enable_all().build();
            runtime.unwrap().block_on(async {
                let socket = TcpSocket::new_v4().unwrap();
                socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
                let listener = socket.listen(4096).unwrap();
                started.send(listener.local_addr().unwrap().port()).unwrap();
                let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
                let app = app.into_make_service_with_connect_info::<SocketAddr>();
                let server = axum::serve(listener, app);
                tokio::select! {
                    _ = server.with_graceful_shutdown(asked(stopped.clone(), true)) => {}
                    () = asked(stopped.clone(), false) => {}
                }
            });
        });
        (start.recv().unwrap(), Self(stop))
    }
}
