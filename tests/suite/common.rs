//! An app on a loopback port, and what most tests need to talk to it. Each framework's `server`
//! re-exports this, and adds what depends on the framework.

use std::{
    cell::RefCell,
    io,
    sync::{Arc, LazyLock, Mutex},
};

pub use futures_util::future::join_all;
use no_repeat_runtime::Policy;
pub use no_repeat_runtime::{NoRepeat, Store, Submission};
use no_repeat_tests::policy::parse_policy;
pub use no_repeat_tests::{
    client::{Connection, Request, post},
    ms,
    policy::is_middleware_run,
    redis::Redis,
    relay::{Link, Relay},
    sleep, wait_until,
    work::InvocationCounter,
};
use tracing_subscriber::fmt::writer::MakeWriterExt;

use crate::server::{Builder, Routes, Server, create_middleware, header, serve, wrap};

pub const RAN: &str = "201";
pub const REPLAYED: &str = "201 replayed";
pub const DUPLICATE: &str = "409 duplicate_request";
pub const IN_PROGRESS: &str = "409 request_in_progress";
pub const UNAVAILABLE: &str = "503 store_unavailable";

/// Routes that send every path to [`Work`], under the attribute with these options. In a
/// middleware run they are under the middleware with the same options instead.
macro_rules! guarded {
    ($($options:tt)*) => {{
        #[no_repeat_commit($($options)*)]
        async fn handler(work: Work) -> HttpResponse {
            work.run().await
        }
        crate::server::select_form(routes!(handler), stringify!($($options)*))
    }};
}

/// The same routes under the middleware with `policy`.
pub fn enforce(policy: Policy, routes: impl Routes) -> impl Routes {
    wrap(move || create_middleware(policy), routes)
}

/// The policy that replaces an attribute with `options` in this run, if one does.
pub fn find_middleware_policy(options: &'static str) -> Option<Policy> {
    is_middleware_run().then(|| parse_policy(options))?
}

/// Opens a WebSocket on `port`, and checks that a message comes back.
pub async fn assert_websocket_echoes(port: u16) {
    let handshake = "GET / HTTP/1.1\r\nhost: shop\r\nconnection: upgrade\r\nupgrade: websocket\r\n\
                     sec-websocket-version: 13\r\nsec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    let mut connection = Connection::open(port).await.unwrap();
    connection.write(handshake.as_bytes()).await.unwrap();
    assert_eq!(connection.head().await.unwrap().status, 101);
    // A text frame, with a mask of zeros.
    connection.write(b"\x81\x85\0\0\0\0echo\n").await.unwrap();
    connection.read_until("echo").await.unwrap();
}

/// Sends each request in turn, and checks the summary of its response.
macro_rules! expect {
    ($($request:expr => $summary:expr),+ $(,)?) => {$(
        assert_eq!($request.send().await.summary(), $summary, "{}", stringify!($request));
    )+};
}

/// A guard that takes the user and the session from headers.
#[allow(clippy::useless_conversion, reason = "axum has its own builder")]
pub fn builder(store: Store) -> Builder {
    let guard: Builder = NoRepeat::builder(store).into();
    guard
        .user_id(|request| header::<String>(request, "x-user"))
        .session(|request| header::<String>(request, "x-session"))
}

/// One instance of an app. It speaks HTTP/1 and HTTP/2, and stops when this is dropped.
pub struct TestServer {
    pub port: u16,
    pub guard: NoRepeat,
    pub counter: Arc<InvocationCounter>,
    pub server: Server,
    /// What its workers have logged.
    pub log: LogWriter,
}

impl TestServer {
    pub fn on(store: Store, routes: impl Routes) -> Self {
        Self::start(builder(store), routes)
    }

    pub fn in_memory(routes: impl Routes) -> Self {
        Self::on(Store::memory(), routes)
    }

    pub fn start(guard: impl Into<Builder>, routes: impl Routes) -> Self {
        Self::with_workers(2, guard, routes)
    }

    pub fn with_workers(workers: usize, guard: impl Into<Builder>, routes: impl Routes) -> Self {
        get_log();
        serve(workers, guard.into(), routes)
    }

    /// A request with no identity.
    pub fn post(&self, target: &str) -> Request {
        post(self.port, target)
    }

    /// A request from `user`, with an idempotency key.
    pub fn from(&self, user: impl std::fmt::Display) -> Request {
        let request = self.post("/orders").header("x-user", user);
        request.header("idempotency-key", "key-1")
    }

    /// Starts `request`, and returns once its handler is paused.
    pub async fn start_paused(&self, request: &Request) -> Connection {
        let runs = self.run_count();
        let connection = request.header("x-pause", 1).start().await;
        self.counter.wait_for_runs(runs + 1).await;
        connection
    }

    /// Resumes the paused handlers, and returns the summary of the response on `held`.
    pub async fn finish(&self, mut held: Connection) -> String {
        self.counter.resume_handlers();
        held.response().await.unwrap().summary()
    }

    pub fn run_count(&self) -> usize {
        self.counter.run_count()
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        drop(self.server.stop(false));
    }
}

/// Sends all at once, and returns the summaries.
pub async fn send_concurrently(requests: impl IntoIterator<Item = Request>) -> Vec<String> {
    let sends = requests.into_iter();
    join_all(sends.map(async |request| request.send().await.summary())).await
}

/// Whether the guard takes the second of two requests for a new one.
pub async fn is_new(app: &TestServer, first: &Request, second: &Request) -> bool {
    let runs = app.run_count();
    assert_eq!(first.send().await.summary(), RAN);
    let summary = second.send().await.summary();
    assert!([RAN, DUPLICATE].contains(&&*summary), "{summary}");
    assert_eq!(app.run_count() - runs, if summary == RAN { 2 } else { 1 });
    summary == RAN
}

/// Checks pairs of requests, each on a server of its own.
macro_rules! pairs {
    ($make:expr, |$app:ident| $($first:expr, $second:expr => $verdict:ident;)+) => {$({
        let $app = $make;
        let is_new = crate::server::is_new(&$app, &$first, &$second).await;
        let verdict = if is_new { "new" } else { "repeat" };
        assert_eq!(verdict, stringify!($verdict), "{}", stringify!($first, $second));
    })+};
}

/// A form with one file.
pub fn upload(app: &TestServer, boundary: &str, file_name: &str, content: &[u8]) -> Request {
    let disposition =
        format!("Content-Disposition: form-data; name=\"file\"; filename=\"{file_name}\"");
    let (head, tail) = (
        format!("--{boundary}\r\n{disposition}\r\n\r\n"),
        format!("\r\n--{boundary}--\r\n"),
    );
    let content_type = format!("multipart/form-data; boundary={boundary}");
    app.post("/").body(
        &content_type,
        [head.as_bytes(), content, tail.as_bytes()].concat(),
    )
}

pub fn count(summaries: &[String], summary: &str) -> usize {
    summaries.iter().filter(|each| *each == summary).count()
}

/// Collects a subscriber's output.
#[derive(Clone, Default)]
pub struct LogWriter(Arc<Mutex<Vec<u8>>>);

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl tracing_subscriber::fmt::MakeWriter<'_> for LogWriter {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        self.clone()
    }
}

impl LogWriter {
    /// Also collects what the current thread logs from now on.
    pub fn capture_thread(&self) {
        LazyLock::force(&PROCESS_LOG);
        THREAD_LOG.set(Some(self.clone()));
    }

    pub fn get_text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }
}

thread_local! {
    static THREAD_LOG: RefCell<Option<LogWriter>> = const { RefCell::new(None) };
}

static PROCESS_LOG: LazyLock<LogWriter> = LazyLock::new(|| {
    let writer = LogWriter::default();
    let find_thread_log = || {
        THREAD_LOG
            .try_with(|it| it.borrow().clone())
            .ok()
            .flatten()
            .unwrap_or_default()
    };
    let subscriber = tracing_subscriber::fmt().with_ansi(false);
    subscriber
        .with_writer(writer.clone().and(find_thread_log))
        .init();
    writer
});

/// All that this process has logged, background threads included. Search it only for a text that
/// no other test can cause, and otherwise use [`TestServer::log`].
pub fn get_log() -> String {
    PROCESS_LOG.get_text()
}

/// The log lines that hold `text`.
pub fn find_log_lines(text: &str) -> Vec<String> {
    let logs = get_log();
    logs.lines()
        .filter(|line| line.contains(text))
        .map(String::from)
        .collect()
}
