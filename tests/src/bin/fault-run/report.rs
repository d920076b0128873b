//! What a run prints.

use std::{collections::BTreeMap, fmt};

use crate::cost::Costs;

/// How many histories are printed for each kind of violation.
const MAX_HISTORY_COUNT: usize = 3;

/// A total, and its parts by name.
pub struct Section {
    title: &'static str,
    parts: BTreeMap<&'static str, usize>,
}

impl Section {
    pub fn new(title: &'static str) -> Self {
        Self {
            title,
            parts: BTreeMap::new(),
        }
    }

    pub fn increment(&mut self, part: &'static str) {
        *self.parts.entry(part).or_default() += 1;
    }

    #[cfg(test)]
    pub fn parts(&self) -> Vec<(&'static str, usize)> {
        self.parts.clone().into_iter().collect()
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: usize = self.parts.values().sum();
        writeln!(f, "{total:>9} {}", self.title)?;
        for (part, count) in &self.parts {
            writeln!(f, "{count:>13} {part}")?;
        }
        Ok(())
    }
}

/// CaseSet by kind, with the histories of the first few.
#[derive(Default)]
pub struct CaseSet(BTreeMap<&'static str, (usize, Vec<String>)>);

impl CaseSet {
    pub fn add(&mut self, kind: &'static str, history: impl FnOnce() -> String) {
        let (count, histories) = self.0.entry(kind).or_default();
        *count += 1;
        if histories.len() < MAX_HISTORY_COUNT {
            histories.push(history());
        }
    }

    pub fn count(&self) -> usize {
        self.0.values().map(|(count, _)| count).sum()
    }

    #[cfg(test)]
    pub fn kinds(&self) -> Vec<&'static str> {
        self.0.keys().copied().collect()
    }

    fn write_histories(
        &self,
        f: &mut fmt::Formatter<'_>,
        label: &str,
        max_count: usize,
    ) -> fmt::Result {
        for (kind, (count, histories)) in &self.0 {
            for (index, history) in histories.iter().take(max_count).enumerate() {
                writeln!(f, "{label} {kind} ({} of {count}){history}\n", index + 1)?;
            }
        }
        Ok(())
    }
}

/// The result of a run.
pub struct Report {
    /// The first is the headline.
    pub sections: Vec<Section>,
    pub costs: Costs,
    /// Second runs that a fault explains. One history of each kind is shown.
    pub explained: CaseSet,
    pub violations: CaseSet,
}

impl Report {
    pub fn has_passed(&self) -> bool {
        self.violations.count() == 0
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for section in &self.sections {
            write!(f, "{section}")?;
        }
        writeln!(f, "\n{}", self.costs)?;
        self.explained.write_histories(f, "A second run:", 1)?;
        self.violations
            .write_histories(f, "VIOLATION", MAX_HISTORY_COUNT)?;
        write!(f, "{:>9} violations", self.violations.count())
    }
}
