//! Checks that each response matches its request's runs, and that a fault explains each 503.

use super::KeyHistory;
use crate::{
    fault::{Fault, FaultKind, TOLERANCE},
    modes::history::{Outcome, Request},
    report::CaseSet,
};

/// How long a replica that is down, restarted or stalled may cause 503s.
const MAX_REPLICA_LOSS_DELAY: u64 = 2_000_000;

pub fn check_response(key: &KeyHistory, request: &Request, violations: &mut CaseSet) {
    let runs = key.history.get_runs(request).len();
    let is_valid = match request.outcome {
        Outcome::Answered { by } => by == request.id && runs == 1,
        // A run of this user's own key, whose record may have been written late.
        Outcome::Replayed { from } => {
            let mut originals = key.runs.iter();
            runs == 0 && originals.any(|(first, _)| first.id == from && !first.fails)
        }
        Outcome::Refused | Outcome::StoreError => runs == 0,
        Outcome::Unknown => runs <= 1,
        Outcome::Hung | Outcome::Unexpected(_) => false,
    };
    let describe = || key.describe(request.sent, request);
    if !is_valid {
        violations.add("wrong response", describe);
    }
    if request.outcome == Outcome::StoreError {
        let mut faults = key
            .history
            .find_faults(request.app, request.sent, request.received);
        if !faults.any(|fault| explains_503(fault, request)) {
            violations.add("a 503 that no fault explains", describe);
        }
    }
}

fn explains_503(fault: &Fault, request: &Request) -> bool {
    let loses_replica = fault.kind.affects_only_replicas() && fault.kind != FaultKind::SlowReplica;
    !loses_replica || request.sent <= fault.start + MAX_REPLICA_LOSS_DELAY + TOLERANCE
}
