//! What timings say: whether a kernel is slower, and whether it has a cliff.

use lazaret_backend::Role;
use serde::Serialize;

use super::gate::{Estimate, Gate, LEAST_SAMPLES, Ruling};

pub(super) const MOST_ROUNDS: usize = 40;

/// One role's speed.
#[derive(Clone, Debug, Serialize)]
pub struct Speed {
    pub role: Role,
    pub rounds: usize,
    /// On over off, in tokens a second: the geometric mean over the depths.
    pub ratio: f64,
    /// The standard error of that, as a share of it.
    pub ratio_error: f64,
    pub depths: Vec<Depth>,
    #[serde(skip)]
    pub(super) slower: Ruling,
}

#[derive(Clone, Debug, Serialize)]
pub struct Depth {
    /// Where the timed tokens begin.
    pub depth: usize,
    /// Tokens a second.
    pub on: f64,
    pub off: f64,
    /// How much longer a token takes than just before this depth, beyond what depth itself costs.
    /// Given only where that is a cliff.
    pub cliff_on: Option<f64>,
    pub cliff_off: Option<f64>,
    /// On the part of the cliff that the kernel adds.
    #[serde(skip)]
    pub(super) cliff: Ruling,
}

/// The seconds that a token took, by side, round and depth.
pub(super) struct Samples {
    role: Role,
    /// In pairs, one on each side of a boundary, or else just one.
    pub depths: Vec<usize>,
    seconds: [Vec<Vec<f64>>; 2],
    /// For each of off's rounds, which of on's it went with.
    paired: Vec<usize>,
}

impl Speed {
    pub(super) fn is_settled(&self) -> bool {
        let mut rulings = self.depths.iter().map(|depth| depth.cliff).chain([self.slower]);
        rulings.clone().any(|r| r == Ruling::Refuse) || rulings.all(|r| r == Ruling::Pass)
    }
}

impl Samples {
    pub(super) fn new(role: Role, depths: Vec<usize>) -> Self {
        Self { role, depths, seconds: Default::default(), paired: Vec::new() }
    }

    /// The plans that are to run in a round, in order. Off may be many times slower, so it is left
    /// out once all that is in doubt is whether on has a cliff, unless it looks as if it has.
    pub(super) fn sides(&self, round: usize) -> Vec<usize> {
        let looks_smooth =
            |index| !Gate::CLIFF.is_approached(Estimate::new(self.rises(0, index).into_iter()));
        let needs_only_on = round > LEAST_SAMPLES
            && self.speed(false).slower == Ruling::Pass
            && (0..self.depths.len()).filter(|&index| self.may_be_a_cliff(index)).all(looks_smooth);
        if needs_only_on { vec![0] } else { vec![round % 2, 1 - round % 2] }
    }

    pub(super) fn speed(&self, is_final: bool) -> Speed {
        let losses = |at: usize| self.pairs().map(|(on, off)| (on[at] / off[at]).ln()).collect();
        let loss = Estimate::mean_of(&(0..self.depths.len()).map(losses).collect::<Vec<_>>());
        Speed {
            role: self.role,
            rounds: self.seconds[0].len(),
            ratio: (-loss.value).exp(),
            ratio_error: loss.error,
            depths: (0..self.depths.len()).map(|index| self.depth(index, is_final)).collect(),
            slower: Gate::SLOWER.rule(loss, is_final),
        }
    }

    fn depth(&self, index: usize, is_final: bool) -> Depth {
        let [on, off] = [0, 1].map(|side| 1.0 / self.usual(side, index));
        let (depth, cliff) = (self.depths[index], Ruling::Pass);
        let mut row = Depth { depth, on, off, cliff_on: None, cliff_off: None, cliff };
        if self.may_be_a_cliff(index) {
            let [on, off] = [0, 1].map(|side| self.rises(side, index));
            let [rise_on, rise_off] = [&on, &off].map(|rises| Estimate::new(rises.iter().copied()));
            // A cliff that is there with the kernel off too is some other kernel's.
            let is_shared = Gate::CLIFF.is_exceeded(rise_off);
            let added = on.iter().map(|on| if is_shared { on - rise_off.value } else { *on });
            row.cliff = Gate::CLIFF.rule(Estimate::new(added), is_final);
            let is_marked = row.cliff == Ruling::Refuse || Gate::CLIFF.is_exceeded(rise_on);
            row.cliff_on = is_marked.then(|| rise_on.value.exp_m1());
            row.cliff_off = is_shared.then(|| rise_off.value.exp_m1());
        }
        row
    }

    /// With one boundary only, there is no stretch to show what depth itself costs.
    fn may_be_a_cliff(&self, index: usize) -> bool {
        index % 2 == 1 && self.depths.len() > 2
    }

    /// On and off, in each round that had both.
    fn pairs(&self) -> impl Iterator<Item = (&Vec<f64>, &Vec<f64>)> {
        self.paired.iter().map(|&round| &self.seconds[0][round]).zip(&self.seconds[1])
    }

    pub(super) fn record(&mut self, side: usize, round: usize, seconds: Vec<f64>) {
        self.paired.extend((side == 1).then_some(round - 1));
        self.seconds[side].push(seconds);
    }

    fn usual(&self, side: usize, index: usize) -> f64 {
        Estimate::new(self.seconds[side].iter().map(|round| round[index])).value
    }

    /// In each round, the loss from the depth before `index` to it, beyond the slope of the nearest
    /// stretch that crosses no boundary.
    fn rises(&self, side: usize, index: usize) -> Vec<f64> {
        let length = |from: usize| (self.depths[from + 1] - self.depths[from]) as f64;
        let stretch = if index >= 3 { index - 2 } else { index };
        let slope = (self.usual(side, stretch + 1) - self.usual(side, stretch)) / length(stretch);
        let growth = slope.max(0.0) * length(index - 1);
        let rise = |round: &Vec<f64>| (round[index] / (round[index - 1] + growth)).ln();
        self.seconds[side].iter().map(rise).collect()
    }
}

#[cfg(test)]
mod tests {
    use lazaret_backend::Sampling;

    use super::*;

    const DEPTHS: [usize; 8] = [52, 64, 244, 256, 500, 512, 2036, 2048];

    /// The rulings on a kernel's speed and on its cliffs, where `cost` gives a token's time by side
    /// and depth. The machine drifts, each sample is out by `jitter`, and one in twenty by far more.
    fn rulings(seed: u64, jitter: f64, cost: impl Fn(usize, usize) -> f64) -> [Ruling; 2] {
        let (dice, mut throws) = (Sampling { seed, ..Sampling::GREEDY }, 0..);
        let mut throw = || (dice.random_bits(throws.next().unwrap()) >> 11) as f64 / 2f64.powi(53);
        let (depths, mut pace) = (DEPTHS.into(), 1.0);
        let mut samples = Samples::new(Role::Generated, depths);
        for round in 1.. {
            for side in samples.sides(round) {
                pace *= 1.0 + jitter * (throw() - 0.5);
                let sample = |depth| {
                    let normal = (0..12).map(|_| throw()).sum::<f64>() - 6.0;
                    let spoiled = if throw() < 0.05 { 1.0 + throw() } else { 1.0 };
                    cost(side, depth) * pace * (jitter * normal).exp() * spoiled
                };
                samples.record(side, round, DEPTHS.map(sample).into());
            }
            let is_final = round == MOST_ROUNDS;
            let speed = (round >= LEAST_SAMPLES).then(|| samples.speed(is_final));
            if let Some(speed) = speed.filter(|speed| is_final || speed.is_settled()) {
                let has = |ruling: &Ruling| speed.depths.iter().any(|at| at.cliff == *ruling);
                let worst = [Ruling::Refuse, Ruling::Unclear].into_iter().find(has);
                return [speed.slower, worst.unwrap_or(Ruling::Pass)];
            }
        }
        unreachable!()
    }

    fn plain(_: usize, depth: usize) -> f64 {
        1.0 + depth as f64 / 2000.0
    }

    fn times_in_500(holds: impl Fn(u64) -> bool) -> usize {
        (0..500).filter(|&seed| holds(seed)).count()
    }

    #[test]
    fn on_a_noisy_machine_a_good_kernel_passes_and_a_loss_or_a_cliff_does_not_99_times_in_100() {
        let slower = |side, depth| plain(side, depth) * [1.1, 1.0][side];
        let cliff = |side, at| plain(side, at) * if side == 0 && at >= 2048 { 1.16 } else { 1.0 };
        let counts = [
            times_in_500(|seed| rulings(seed, 0.04, plain) == [Ruling::Pass; 2]),
            times_in_500(|seed| rulings(seed, 0.04, slower)[0] == Ruling::Refuse),
            times_in_500(|seed| rulings(seed, 0.04, cliff).contains(&Ruling::Refuse)),
        ];
        assert!(counts.iter().all(|&count| count >= 495), "{counts:?}");
    }

    #[test]
    fn noise_that_could_hide_a_loss_passes_nothing() {
        let slower = |side, depth| plain(side, depth) * [1.1, 1.0][side];
        assert!((0..20).all(|seed| rulings(seed, 0.5, slower) != [Ruling::Pass; 2]));
    }

    #[test]
    fn one_boundary_alone_shows_no_cliff() {
        let mut samples = Samples::new(Role::Prompt, vec![0, 64]);
        (1..=10)
            .for_each(|round| (0..2).for_each(|side| samples.record(side, round, vec![1.0, 1.2])));
        let speed = samples.speed(false);
        assert!(speed.is_settled() && speed.depths.iter().all(|at| at.cliff_on.is_none()));
    }

    #[test]
    fn neither_a_steep_slope_nor_a_cliff_that_is_there_without_it_counts_against_a_kernel() {
        assert_eq!(rulings(0, 0.0, |_, depth| depth as f64), [Ruling::Pass; 2]);
        let shared = |side, depth| plain(side, depth) * if depth >= 512 { 1.3 } else { 1.0 };
        assert_eq!(rulings(0, 0.0, shared), [Ruling::Pass; 2]);
    }
}
