//! What one model's engines have done for clients: the evidence by which a rollout's stage is
//! judged. Experiments and qualification run under other plans, and are left out.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use lazaret_backend::{BackendKind, PlanHash};
use lazaret_proto::{Kernel, Readings, StepTimes};

const STEPS_KEPT: usize = 256;
/// Below this depth a step's time is mostly that of the weights.
const DEPTH_GRAIN: usize = 64;

/// A step in which every stream drew a token after its first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    pub streams: usize,
    /// The mean over its streams.
    pub depth: usize,
}

#[derive(Default)]
pub(crate) struct Meter {
    /// Since the node started.
    dispatches: BTreeMap<String, u64>,
    /// The counts have grown since they were last shown.
    pub has_news: bool,
    /// A coordinator is waiting for a round of canaries.
    pub wants_canaries: bool,
    /// The rest is under this plan.
    plan: Option<PlanHash>,
    canary_rounds: u32,
    tokens: u64,
    micros: BTreeMap<Shape, VecDeque<u32>>,
}

impl Meter {
    pub fn follow(&mut self, plan: PlanHash) {
        if self.plan.replace(plan) != Some(plan) {
            (self.canary_rounds, self.tokens, self.micros) = Default::default();
        }
    }

    /// A variant that builds on another runs that one's code, so it counts for both.
    pub fn count(&mut self, backend: BackendKind, dispatches: BTreeMap<String, u64>) {
        for (label, count) in dispatches {
            let Some(variant) = label.split(' ').next().and_then(|name| backend.variant(name))
            else {
                continue;
            };
            for name in variant.builds_on.into_iter().chain([variant.name]) {
                *self.dispatches.entry(name.to_owned()).or_default() += count;
            }
            self.has_news = true;
        }
    }

    pub fn show(&mut self, kernels: &mut BTreeMap<String, Kernel>) {
        for (name, kernel) in kernels {
            kernel.dispatches = self.dispatches.get(name).copied().unwrap_or(0);
        }
        self.has_news = false;
    }

    pub fn time(&mut self, Shape { streams, depth }: Shape, took: Duration) {
        self.tokens += streams as u64;
        let like = Shape { streams: coarse(streams), depth: coarse(depth - depth % DEPTH_GRAIN) };
        let micros = self.micros.entry(like).or_default();
        if micros.len() == STEPS_KEPT {
            micros.pop_front();
        }
        micros.push_back(u32::try_from(took.as_micros()).unwrap_or(u32::MAX));
    }

    pub fn pass_canaries(&mut self, plan: PlanHash) {
        if self.plan == Some(plan) {
            (self.canary_rounds, self.wants_canaries) = (self.canary_rounds + 1, false);
        }
    }

    pub fn read(&mut self, run_canaries: bool) -> Readings {
        self.wants_canaries |= run_canaries && self.canary_rounds == 0;
        let steps = self.micros.iter().map(|(shape, micros)| StepTimes {
            streams: shape.streams as u32,
            depth: shape.depth as u32,
            micros: micros.iter().copied().collect(),
        });
        Readings {
            plan_hash: self.plan.map(|plan| plan.to_string()).unwrap_or_default(),
            canary_rounds: self.canary_rounds,
            tokens: self.tokens,
            steps: steps.collect(),
        }
    }
}

/// Keeps the three highest bits, so numbers that come to the same are within a quarter.
fn coarse(number: usize) -> usize {
    let dropped = number.max(1).ilog2().saturating_sub(2);
    number >> dropped << dropped
}
