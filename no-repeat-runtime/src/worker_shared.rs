//! Shares a value between the workers of one actix-web server.
//!
//! `HttpServer` calls the application's closure once on each worker. A guard or a memory store that
//! is created there would otherwise exist once per worker, and a repeat on another worker would run.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::HashMap,
    net::SocketAddr,
    panic::Location,
    sync::{Arc, Weak},
    thread,
};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

thread_local! {
    static SERVER_ADDRESS: Cell<Option<SocketAddr>> = const { Cell::new(None) };
    static CREATION_COUNTS: RefCell<HashMap<&'static Location<'static>, usize>> = RefCell::default();
}

static REGISTRY: Mutex<Vec<Registration>> = Mutex::new(Vec::new());

/// Identifies the same creation on each worker.
#[derive(Clone, PartialEq)]
struct Origin {
    /// The part of the thread's name that all workers of an actix system share.
    system_name: String,
    location: &'static Location<'static>,
    /// How many values the thread had created at `location` before.
    index: usize,
}

struct Registration {
    origin: Origin,
    /// `None` until a worker uses the value after it has received a guarded request.
    server_address: Option<SocketAddr>,
    value: Weak<dyn Any + Send + Sync>,
}

/// A lazily created value. Those that a server's workers create at one source location are one.
pub(crate) struct WorkerShared<T> {
    value: OnceCell<Arc<T>>,
    /// `None` if the creating thread is not a worker.
    origin: Option<Origin>,
}

/// Records the address of this worker's server, which tells two servers in one process apart.
#[cfg(feature = "actix")]
pub(crate) fn set_server_address(get_address: impl FnOnce() -> SocketAddr) {
    if SERVER_ADDRESS.get().is_none() {
        SERVER_ADDRESS.set(Some(get_address()));
    }
}

/// actix-server names a worker `actix-rt|system:0|arbiter:1`, or `actix-server worker 1` on a plain
/// tokio runtime.
fn get_system_name() -> Option<String> {
    let thread = thread::current();
    let name = thread.name().filter(|name| name.starts_with("actix-"))?;
    let parts = name.split_once("|arbiter:").or(name.split_once(" worker "));
    Some(parts?.0.to_owned())
}

impl<T: Any + Send + Sync> WorkerShared<T> {
    /// An empty cell for the value that the application creates at `location`.
    pub fn new(location: &'static Location<'static>) -> Self {
        let origin = get_system_name().map(|system_name| Origin {
            system_name,
            location,
            index: CREATION_COUNTS.with_borrow_mut(|counts| {
                *counts
                    .entry(location)
                    .and_modify(|it| *it += 1)
                    .or_default()
            }),
        });
        let value = OnceCell::new();
        Self { value, origin }
    }

    /// Returns the value, and calls `create` if no worker has created it yet.
    pub fn get_or_init(&self, create: impl FnOnce() -> Arc<T>) -> &Arc<T> {
        self.value.get_or_init(|| match &self.origin {
            Some(origin) => find_or_register(origin, create),
            None => create(),
        })
    }
}

fn find_or_register<T: Any + Send + Sync>(
    origin: &Origin,
    create: impl FnOnce() -> Arc<T>,
) -> Arc<T> {
    let (mut registry, server_address) = (REGISTRY.lock(), SERVER_ADDRESS.get());
    registry.retain(|registration| registration.value.strong_count() > 0);
    for registration in registry.iter_mut().rev() {
        let addresses = registration.server_address.zip(server_address);
        if registration.origin == *origin
            && addresses.is_none_or(|(registered, current)| registered == current)
            && let Some(Ok(value)) = registration.value.upgrade().map(Arc::downcast)
        {
            registration.server_address = registration.server_address.or(server_address);
            return value;
        }
    }
    let value = create();
    registry.push(Registration {
        origin: origin.clone(),
        server_address,
        value: Arc::downgrade(&value) as _,
    });
    value
}
