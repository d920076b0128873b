//! The guard as its users meet it: over real sockets, on real servers.

#[macro_use]
mod common;
#[macro_use]
mod server;

mod actix;
mod batches;
mod credentials;
mod deployments;
mod ecosystem;
mod failovers;
mod faults;
mod hosted_redis;
mod java;
mod replicas;
mod round_trips;
mod sentinel_defaults;
mod shared;
mod topologies;
