//! The SQL store under load, under locks, and with unusual settings.

#[macro_use]
#[path = "../suite/common.rs"]
#[allow(dead_code, unused_macros, unused_imports)]
mod common;
#[macro_use]
#[path = "../suite/server.rs"]
#[allow(dead_code, unused_macros, unused_imports)]
mod server;

mod consumer;
mod load;
mod locks;
mod settings;
