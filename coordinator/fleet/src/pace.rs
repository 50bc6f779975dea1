//! Compares the speeds that nodes measure on their canaries: to route by, and to find a slow one.

use std::collections::BTreeMap;

use crate::{Berth, ContentHash, Fleet, NodeName, NodeState, PlanHash};

const FAR_SLOWER: f64 = 4.0;
const SLOW_RUNS_IN_A_ROW: u32 = 3;
/// Within this factor of its class's pace a node is routed as its class is, so noise moves nothing.
const ALIKE: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub micros_per_token: u32,
    /// Tells a new measurement from a repeated one.
    pub runs: u64,
}

/// A replica that is far slower than others with its plan.
#[derive(Clone, Debug, PartialEq)]
pub struct Laggard {
    pub node: NodeName,
    pub content: ContentHash,
    pub plan: PlanHash,
    pub slower_by: f64,
}

#[derive(Debug)]
pub(crate) struct PaceRecord {
    /// The time that it takes over a token, against its model's median.
    pub relative: f64,
    best: u32,
    last_run: Option<u64>,
    slow_runs: u32,
}

impl Default for PaceRecord {
    fn default() -> Self {
        Self { relative: 1.0, best: u32::MAX, last_run: None, slow_runs: 0 }
    }
}

impl Fleet {
    pub(crate) fn compare_paces(&mut self) -> Vec<Laggard> {
        let (mut by_plan, mut by_files) = (BTreeMap::new(), BTreeMap::new());
        for (_, node, berth) in self.berths() {
            if let Some(micros) = berth.micros().filter(|_| node.is_linked) {
                by_plan.entry(berth.replica.plan.clone()).or_insert_with(Vec::new).push(micros);
                by_files.entry(berth.replica.content.clone()).or_insert_with(Vec::new).push(micros);
            }
        }
        by_plan.values_mut().chain(by_files.values_mut()).for_each(|all| all.sort_unstable());
        // The lower median, so that of two nodes the faster sets the pace.
        let median = |all: &Vec<u32>| f64::from(all[(all.len() - 1) / 2]);

        let mut laggards = Vec::new();
        for (name, node) in self.nodes.iter_mut().filter(|(_, node)| node.is_linked) {
            for berth in &mut node.berths {
                let class = by_plan.get(&berth.replica.plan).map(median);
                let model = by_files.get(&berth.replica.content).map(median);
                let (Some(own), Some(class), Some(model)) = (berth.micros(), class, model) else {
                    continue;
                };
                let slower_by = f64::from(own) / class;
                let is_alike = (1.0 / ALIKE..ALIKE).contains(&slower_by);
                berth.pace.relative = if is_alike { class } else { own.into() } / model;
                if berth.lags(own, slower_by) {
                    let (content, plan) =
                        (berth.replica.content.clone(), berth.replica.plan.clone());
                    laggards.push(Laggard { node: name.clone(), content, plan, slower_by });
                }
            }
        }
        laggards
    }
}

impl Berth {
    /// For each report, since the next may replace it before paces are compared.
    pub(crate) fn note_pace(&mut self) {
        self.pace.best = self.pace.best.min(self.micros().unwrap_or(u32::MAX));
    }

    fn micros(&self) -> Option<u32> {
        self.replica.pace.map(|pace| pace.micros_per_token.max(1))
    }

    fn lags(&mut self, micros: u32, slower_by: f64) -> bool {
        let is_trusted = matches!(self.health(), NodeState::Healthy | NodeState::Probation);
        let (record, run) = (&mut self.pace, self.replica.pace.map(|pace| pace.runs));
        if std::mem::replace(&mut record.last_run, run) == run {
            return false;
        }
        // CPUs of one class may have two cores or two hundred, so one must also have slowed down.
        let has_slowed = f64::from(micros) >= f64::from(record.best) * FAR_SLOWER;
        let is_slow = slower_by >= FAR_SLOWER && (has_slowed || !self.replica.is_on_cpu);
        record.slow_runs = if is_slow && is_trusted { record.slow_runs + 1 } else { 0 };
        record.slow_runs > 0 && record.slow_runs.is_multiple_of(SLOW_RUNS_IN_A_ROW)
    }
}
