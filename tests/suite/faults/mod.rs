//! Faults of links, servers and processes.

mod errors;
mod links;
mod overload;
mod processes;
mod servers;
