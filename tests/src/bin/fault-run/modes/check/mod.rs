//! Checks a history. A second run is not a violation if a fault on that app at that time explains
//! it, but it is counted. With default settings, no fault excuses overlapping runs.

#[cfg(test)]
mod defaults_tests;
mod key;
mod refusals;
mod responses;
mod second_runs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::key::KeyHistory;
use super::history::{History, Outcome, Request};
use crate::{
    cost::{Costs, Delay},
    report::{CaseSet, Report, Section},
};

/// What the checks have found so far.
struct Findings {
    overlapping_runs: Section,
    second_runs: Section,
    orphaned_claims: Section,
    /// The keys with a refusal that a killed process's claim caused.
    keys_blocked_by_crash: Section,
    explained: CaseSet,
    violations: CaseSet,
}

pub fn check_history(history: &History) -> Report {
    let mut findings = Findings {
        overlapping_runs: Section::new("overlapping runs"),
        second_runs: Section::new(match history.timing.has_defaults {
            true => "other second runs",
            false => "second runs, whatever their cause",
        }),
        keys_blocked_by_crash: Section::new("keys that were refused because of a crash"),
        orphaned_claims: Section::new("refusals by an orphaned claim"),
        explained: CaseSet::default(),
        violations: CaseSet::default(),
    };
    let mut outcomes = Section::new("requests");
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for request in &history.requests {
        outcomes.increment(match request.outcome {
            Outcome::Answered { .. } => "answered by their handler",
            Outcome::Replayed { .. } => "replayed",
            Outcome::Refused => "refused",
            Outcome::StoreError => "given 503",
            Outcome::Unknown => "reset or cut",
            Outcome::Hung | Outcome::Unexpected(_) => "given no response, or an unexpected one",
        });
        let key = (request.key, request.user, request.mode);
        keys.entry(key).or_default().push(request);
    }
    for requests in keys.into_values() {
        let key = KeyHistory::new(history, requests);
        second_runs::check_runs(&key, &mut findings);
        for request in &key.requests {
            responses::check_response(&key, request, &mut findings.violations);
        }
        refusals::check_refusals(&key, &mut findings);
    }

    let mut violations = findings.violations;
    let succeeded =
        |request: &Request| !request.fails && matches!(request.outcome, Outcome::Answered { .. });
    if !history.requests.iter().any(succeeded) {
        violations.add("no request succeeded", String::new);
    }
    if history.keys_without_ttl > 0 {
        violations.add("a key had no TTL", String::new);
    }
    let requests = history.requests.iter();
    let delays = requests.flat_map(|request| get_delays(history, request));
    let mut sections = vec![
        findings.second_runs,
        findings.orphaned_claims,
        findings.keys_blocked_by_crash,
        outcomes,
    ];
    // With short TTLs, overlapping runs are counted among the second runs.
    if history.timing.has_defaults {
        sections.insert(0, findings.overlapping_runs);
    }
    Report {
        sections,
        costs: Costs::new(&history.faults, delays),
        explained: findings.explained,
        violations,
    }
}

/// The times before and after a request's handler, or all its time if that did not run.
fn get_delays(history: &History, request: &Request) -> impl Iterator<Item = Delay> {
    let run = history.get_runs(request).first();
    let before = (request.sent, run.map_or(request.received, |run| run.start));
    let after = run.and_then(|run| Some((run.end?, request.received)));
    [before].into_iter().chain(after).map(|(from, to)| Delay {
        app: request.app,
        from,
        to,
        ended_in_503: request.outcome == Outcome::StoreError,
    })
}
