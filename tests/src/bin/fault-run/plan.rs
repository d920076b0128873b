//! The options that every run has: its seed, its size and its faults.

use clap::{Args, error::ErrorKind};
use fastrand::Rng;

use crate::fault::{FaultKind, schedule_faults};

#[derive(Args)]
pub struct Plan {
    /// Decides the faults and the requests, though not how they interleave.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// The minimum number of requests [default: 1000000 on Redis, 200000 on PostgreSQL], or of
    /// checkouts [default: 100000]
    #[arg(long, visible_alias = "checkouts")]
    pub requests: Option<u64>,
    /// The number of faults.
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// Inject only these kinds of fault.
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    only: Vec<FaultKind>,
}

impl Plan {
    /// Draws the run's faults from the kinds in `weights`.
    pub fn choose_faults(
        &self,
        weights: &[(FaultKind, usize)],
        random: &mut Rng,
    ) -> Vec<FaultKind> {
        let mut weights = weights.to_vec();
        for requested in &self.only {
            if !weights.iter().any(|(kind, _)| kind == requested) {
                let message = format!("this run has no fault {}\n", requested.name());
                clap::Error::raw(ErrorKind::InvalidValue, message).exit();
            }
        }
        weights.retain(|(kind, _)| self.only.is_empty() || self.only.contains(kind));
        schedule_faults(&weights, self.faults, random)
    }
}
