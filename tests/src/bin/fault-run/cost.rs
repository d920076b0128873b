//! The 503s and the delays that each kind of fault causes.

use std::{collections::BTreeMap, fmt};

use crate::fault::{Fault, FaultKind, TOLERANCE};

/// Delays that are closer together than this belong to one stall.
const MAX_STALL_GAP: u64 = 100_000;

/// Time that a request spent on anything but its handler.
pub struct Delay {
    pub app: usize,
    pub from: u64,
    pub to: u64,
    pub ended_in_503: bool,
}

#[derive(Debug, Default, PartialEq)]
struct Cost {
    fault_count: usize,
    unavailable_count: usize,
    /// The longest time throughout which some requests got 503, or waited for longer than `TOLERANCE`.
    longest_stall: u64,
}

/// The cost of each kind of fault.
pub struct Costs(BTreeMap<FaultKind, Cost>);

impl Costs {
    pub fn new(faults: &[Fault], delays: impl Iterator<Item = Delay>) -> Self {
        let mut by_fault: Vec<Vec<Delay>> = faults.iter().map(|_| Vec::new()).collect();
        for delay in delays.filter(|delay| delay.ended_in_503 || delay.to > delay.from + TOLERANCE)
        {
            if let Some(index) = find_cause(faults, &delay) {
                by_fault[index].push(delay);
            }
        }
        let mut costs = BTreeMap::<_, Cost>::new();
        for (fault, mut delays) in faults.iter().zip(by_fault) {
            let cost = costs.entry(fault.kind).or_default();
            cost.fault_count += 1;
            cost.unavailable_count += delays.iter().filter(|delay| delay.ended_in_503).count();
            delays.sort_by_key(|delay| delay.from);
            let (mut start, mut end) = (0, 0);
            for delay in delays {
                if delay.from > end + MAX_STALL_GAP {
                    start = delay.from.max(fault.start);
                }
                end = end.max(delay.to);
                cost.longest_stall = cost.longest_stall.max(end - start);
            }
        }
        Self(costs)
    }
}

/// The index of the last fault that affected the first half of `delay`, or else the first that
/// affected any of it.
fn find_cause(faults: &[Fault], delay: &Delay) -> Option<usize> {
    let affects_until = |time| move |fault: &Fault| fault.affects(delay.app, delay.from, time);
    let by_middle = faults
        .iter()
        .rposition(affects_until(delay.from.midpoint(delay.to)));
    by_middle.or_else(|| faults.iter().position(affects_until(delay.to)))
}

impl fmt::Display for Costs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total: usize = self.0.values().map(|cost| cost.fault_count).sum();
        writeln!(f, "{total:>9} {:<24} {:>8} longest stall", "faults", "503s")?;
        for (kind, cost) in &self.0 {
            let (name, stall) = (kind.name(), cost.longest_stall as f64 / 1e6);
            let (faults, unavailable) = (cost.fault_count, cost.unavailable_count);
            writeln!(
                f,
                "{faults:>13} {name:<20} {unavailable:>8} {stall:>11.2} s"
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::STORE_TIMEOUT;

    #[test]
    fn adjacent_delays_are_one_stall_of_the_fault_on_their_app() {
        let fault = |kind, app, start: u64| Fault {
            kind,
            app: Some(app),
            start: start * 1000,
            end: (start + 3000) * 1000,
            recovery_time: STORE_TIMEOUT,
        };
        let delay = |from: u64, to: u64, ended_in_503| Delay {
            app: 0,
            from: from * 1000,
            to: to * 1000,
            ended_in_503,
        };
        let faults = [
            fault(FaultKind::CutLink, 0, 1000),
            fault(FaultKind::PauseApp, 1, 1500),
        ];
        let delays = [
            delay(1000, 2000, true),
            delay(2050, 2500, false),
            delay(2500, 2700, false),
            delay(3000, 3001, true),
        ];
        let Costs(costs) = Costs::new(&faults, delays.into_iter());
        let cut = &costs[&FaultKind::CutLink];
        assert_eq!((cut.unavailable_count, cut.longest_stall), (2, 1_500_000));
        assert_eq!(costs[&FaultKind::PauseApp].longest_stall, 0);
    }
}
