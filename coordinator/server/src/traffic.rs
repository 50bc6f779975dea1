//! The last hour of clients' tokens and waits, kept in memory so that the status page has a past to
//! draw when it is opened. Tokens count when they are drawn, so a long answer is no spike.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use lazaret_fleet::NodeName;
use serde::Serialize;

const STEP: Duration = Duration::from_secs(2);
const RECENT_STEPS: usize = 150;
const STEPS_IN_A_LONG_ONE: u64 = 15;
const LONG_STEPS: usize = 120;
const NODE_STEPS: usize = 30;
/// A percentile is then right to about 2%.
const BINS_IN_AN_OCTAVE: f64 = 16.0;

pub(crate) struct Traffic {
    began: Instant,
    history: Mutex<History>,
}

/// Times the tokens of one choice.
pub(crate) struct Stopwatch {
    latest: Instant,
    has_drawn: bool,
}

/// Every list is oldest first, and ends with the last step that is whole.
#[derive(Serialize)]
pub(crate) struct TrafficReport {
    unix_millis: u64,
    recent: Series,
    hour: Series,
    /// Those that have drawn a token in the last minute, by the steps of `recent`.
    nodes: BTreeMap<NodeName, VecDeque<NodeStep>>,
}

#[derive(Serialize)]
struct Series {
    step_seconds: u64,
    steps: VecDeque<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Step {
    tokens: u64,
    /// Choices that had their first token.
    answers: u64,
    first_token_millis: Option<Percentiles>,
    next_token_millis: Option<Percentiles>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Percentiles {
    p50: f32,
    p95: f32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
struct NodeStep {
    tokens: u64,
    /// Of the tokens, those that followed another, and how long their streams waited for them.
    next_tokens: u64,
    next_tokens_micros: u64,
}

#[derive(Default)]
struct History {
    /// The number of the step that is open.
    number: u64,
    open: Waits,
    open_long: Waits,
    open_nodes: BTreeMap<NodeName, NodeStep>,
    recent: VecDeque<Step>,
    hour: VecDeque<Step>,
    nodes: BTreeMap<NodeName, VecDeque<NodeStep>>,
}

#[derive(Default)]
struct Waits {
    tokens: u64,
    first: Histogram,
    next: Histogram,
}

/// Counts by the logarithm of microseconds.
#[derive(Default)]
struct Histogram(BTreeMap<u16, u64>);

impl Default for Traffic {
    fn default() -> Self {
        Self { began: Instant::now(), history: Mutex::default() }
    }
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { latest: Instant::now(), has_drawn: false }
    }
}

impl Traffic {
    pub fn drew(&self, node: &NodeName, tokens: usize, watch: &mut Stopwatch) {
        if tokens > 0 {
            let now = Instant::now();
            self.at(now).add(node, tokens as u32, now - watch.latest, !watch.has_drawn);
            *watch = Stopwatch { latest: now, has_drawn: true };
        }
    }

    pub fn report(&self) -> TrafficReport {
        let history = self.at(Instant::now());
        let step_seconds = STEP.as_secs();
        TrafficReport {
            unix_millis: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_millis() as u64),
            recent: Series { step_seconds, steps: history.recent.clone() },
            hour: Series {
                step_seconds: step_seconds * STEPS_IN_A_LONG_ONE,
                steps: history.hour.clone(),
            },
            nodes: history.nodes.clone(),
        }
    }

    fn at(&self, now: Instant) -> MutexGuard<'_, History> {
        let mut history = self.history.lock().unwrap_or_else(PoisonError::into_inner);
        history.advance((now - self.began).as_secs() / STEP.as_secs());
        history
    }
}

impl History {
    fn add(&mut self, node: &NodeName, tokens: u32, wait: Duration, is_first: bool) {
        let own = self.open_nodes.entry(node.clone()).or_default();
        own.tokens += u64::from(tokens);
        self.open.tokens += u64::from(tokens);
        if is_first {
            self.open.first.add(wait, 1);
        } else {
            self.open.next.add(wait / tokens, tokens.into());
            own.next_tokens += u64::from(tokens);
            own.next_tokens_micros += wait.as_micros() as u64;
        }
    }

    fn advance(&mut self, number: u64) {
        // After a long quiet, only the steps that would still be kept are worth closing.
        let kept = STEPS_IN_A_LONG_ONE * (LONG_STEPS as u64 + 1);
        for _ in (self.number..number).take(kept as usize) {
            self.close_step();
        }
        self.number = self.number.max(number);
    }

    fn close_step(&mut self) {
        let closed = std::mem::take(&mut self.open);
        push(&mut self.recent, closed.summary(), RECENT_STEPS);
        self.open_long.absorb(closed);
        self.number += 1;
        if self.number.is_multiple_of(STEPS_IN_A_LONG_ONE) {
            push(&mut self.hour, std::mem::take(&mut self.open_long).summary(), LONG_STEPS);
        }
        for node in self.open_nodes.keys() {
            self.nodes.entry(node.clone()).or_default();
        }
        self.nodes.retain(|node, steps| {
            push(steps, self.open_nodes.remove(node).unwrap_or_default(), NODE_STEPS);
            steps.iter().any(|step| step.tokens > 0)
        });
    }
}

fn push<T>(steps: &mut VecDeque<T>, step: T, most: usize) {
    if steps.len() == most {
        steps.pop_front();
    }
    steps.push_back(step);
}

impl Waits {
    fn absorb(&mut self, other: Self) {
        self.tokens += other.tokens;
        for (own, others) in [(&mut self.first, other.first), (&mut self.next, other.next)] {
            others.0.into_iter().for_each(|(bin, count)| *own.0.entry(bin).or_default() += count);
        }
    }

    fn summary(&self) -> Step {
        Step {
            tokens: self.tokens,
            answers: self.first.count(),
            first_token_millis: self.first.percentiles(),
            next_token_millis: self.next.percentiles(),
        }
    }
}

impl Histogram {
    fn add(&mut self, wait: Duration, count: u64) {
        let bin = ((wait.as_secs_f64() * 1e6).log2() * BINS_IN_AN_OCTAVE).round() as u16;
        *self.0.entry(bin).or_default() += count;
    }

    fn count(&self) -> u64 {
        self.0.values().sum()
    }

    fn percentiles(&self) -> Option<Percentiles> {
        let millis = |percent: u64| {
            let mut left = (self.count() * percent).div_ceil(100);
            let (&bin, _) = self.0.iter().find(|&(_, &count)| {
                left = left.saturating_sub(count);
                left == 0
            })?;
            Some(((f64::from(bin) / BINS_IN_AN_OCTAVE).exp2().round() / 1e3) as f32)
        };
        Some(Percentiles { p50: millis(50)?, p95: millis(95)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node() -> NodeName {
        "a".parse().unwrap()
    }

    #[test]
    fn a_long_step_has_the_percentiles_of_all_its_tokens() {
        let mut history = History::default();
        for millis in 1..=100 {
            history.advance(millis / 10);
            history.add(&node(), 2, Duration::from_millis(2 * millis), false);
        }
        history.add(&node(), 1, Duration::ZERO, true);
        history.advance(STEPS_IN_A_LONG_ONE);

        let Step { tokens, answers, next_token_millis, .. } = history.hour[0];
        assert_eq!((tokens, answers), (201, 1));
        let Percentiles { p50, p95 } = next_token_millis.unwrap();
        assert!((p50 / 50.0 - 1.0).abs() < 0.025 && (p95 / 95.0 - 1.0).abs() < 0.025);
        assert_eq!(history.recent.iter().map(|step| step.tokens).sum::<u64>(), 201);
        assert_eq!(history.nodes[&node()].iter().map(|step| step.tokens).sum::<u64>(), 201);
    }

    #[test]
    fn after_a_quiet_year_nothing_old_is_shown_and_no_more_is_kept() {
        let mut history = History::default();
        history.add(&node(), 5, Duration::from_millis(1), true);
        history.advance(365 * 24 * 1800);
        assert_eq!((history.recent.len(), history.hour.len()), (RECENT_STEPS, LONG_STEPS));
        assert!(history.recent.iter().chain(&history.hour).all(|step| step.tokens == 0));
        assert!(history.nodes.is_empty());
    }
}
