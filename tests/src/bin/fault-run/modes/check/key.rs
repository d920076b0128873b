//! The requests and the handler runs of one key.

use crate::{
    fault::FaultKind,
    modes::history::{History, Outcome, Request, Run},
    timeline::{MAX_LINE_COUNT, Timeline},
};

pub struct KeyHistory<'a> {
    pub history: &'a History,
    /// By the time they were sent.
    pub requests: Vec<&'a Request>,
    /// By their start.
    pub runs: Vec<(&'a Request, Run)>,
}

impl<'a> KeyHistory<'a> {
    pub fn new(history: &'a History, mut requests: Vec<&'a Request>) -> Self {
        requests.sort_by_key(|request| request.sent);
        let mut runs = Vec::new();
        for request in &requests {
            runs.extend(history.get_runs(request).iter().map(|run| (*request, *run)));
        }
        runs.sort_by_key(|(_, run)| run.start);
        Self {
            history,
            requests,
            runs,
        }
    }

    /// When a run ended, or its process was killed.
    pub fn get_end_time(&self, request: &Request, run: Run) -> Option<u64> {
        run.end.or_else(|| {
            let mut faults = self.history.find_faults(request.app, run.start, u64::MAX);
            let killed =
                faults.find(|fault| fault.kind == FaultKind::KillApp && fault.end >= run.start);
            killed.map(|fault| fault.start)
        })
    }

    /// The history from `from` until `last` got its response, without the other refusals and
    /// replays, which changed nothing.
    pub fn describe(&self, from: u64, last: &Request) -> String {
        let (history, to) = (self.history, last.received);
        let mut timeline = Timeline::new(&history.faults, &history.log, from, to);
        let mut others = self.requests.clone();
        others.retain(|other| {
            let had_no_effect =
                matches!(other.outcome, Outcome::Refused | Outcome::Replayed { .. });
            other.id != last.id && !had_no_effect && other.sent <= to && other.received >= from
        });
        // Requests that ran are shown first.
        others.sort_by_key(|other| history.get_runs(other).is_empty());
        for request in others.into_iter().take(MAX_LINE_COUNT).chain([last]) {
            let (id, app, outcome) = (request.id, request.app, request.outcome);
            timeline.add(request.sent, format!("request {id} is sent to app {app}"));
            for run in history.get_runs(request) {
                timeline.add(run.start, format!("request {id} starts its handler"));
                if let Some(end) = run.end {
                    let result = if request.fails { "fails" } else { "succeeds" };
                    timeline.add(end, format!("request {id} {result}"));
                }
            }
            timeline.add(request.received, format!("request {id} ends: {outcome:?}"));
        }
        let (id, key, user, mode) = (last.id, last.key, last.user, last.mode);
        let events = timeline.into_text();
        format!(": request {id}, key {key} of user {user} in {mode:?}{events}")
    }
}
