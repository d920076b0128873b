//! Formats the history of one violation.

use crate::{apps::LogLine, fault::Fault};

/// The maximum number of lines in one history from one source, such as the apps' logs.
pub const MAX_LINE_COUNT: usize = 12;

/// Events in the order of their times, which are shown as milliseconds after `origin`.
pub struct Timeline {
    origin: u64,
    events: Vec<(u64, String)>,
}

impl Timeline {
    /// A timeline with the faults and the log lines between `from` and `to`.
    pub fn new(faults: &[Fault], log: &[LogLine], from: u64, to: u64) -> Self {
        let mut timeline = Self {
            origin: from,
            events: Vec::new(),
        };
        let overlaps = |fault: &&Fault| fault.start <= to && from <= fault.recovered_at();
        for fault in faults.iter().filter(overlaps) {
            let app = fault.app.map(|app| format!(" on app {app}"));
            let name = fault.kind.name() + &app.unwrap_or_default();
            timeline.add(fault.start, format!("FAULT {name} starts"));
            timeline.add(fault.end, format!("FAULT {name} ends"));
        }
        let lines = log.iter().filter(|line| (from..=to).contains(&line.time));
        for line in lines.take(MAX_LINE_COUNT) {
            timeline.add(line.time, format!("app {} logs {}", line.app, line.text));
        }
        timeline
    }

    pub fn add(&mut self, time: u64, event: String) {
        self.events.push((time, event));
    }

    pub fn into_text(mut self) -> String {
        self.events.sort_by_key(|(time, _)| *time);
        let lines = self.events.iter().map(|(time, event)| {
            let offset_ms = (*time as f64 - self.origin as f64) / 1000.0;
            format!("\n  {offset_ms:>9.1} ms  {event}")
        });
        lines.collect()
    }
}
