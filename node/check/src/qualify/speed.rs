//! Speed on both sides of every boundary, with the kernel on and off in turn.
//!
//! The plans alternate within a round and swap places in the next, so that a machine which speeds
//! up or slows down favours neither. Rounds go on until the gates are sure.

use std::time::Duration;

use lazaret_backend::{Flags, Role, Sampling};
use lazaret_engine::{Request, StepTime};
use serde::Serialize;

use super::gate::{Estimate, Gate, LEAST_SAMPLES, Ruling};
use super::{Examiner, Stop, Subject};

/// The generated tokens that are timed on each side of a boundary.
const WINDOW: usize = 12;

const MOST_ROUNDS: usize = 40;

/// After so long on the device, a role's rounds end as soon as there are enough to refuse on.
const PATIENCE: Duration = Duration::from_secs(120);

/// What a node is serving, for a comparison of speed on the like.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub streams: usize,
    pub depth: usize,
}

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
struct Samples {
    role: Role,
    /// In pairs, one on each side of a boundary, or else just one.
    depths: Vec<usize>,
    seconds: [Vec<Vec<f64>>; 2],
}

impl<S: Subject> Examiner<'_, S> {
    pub(super) async fn time(
        &mut self,
        plans: &[Flags; 2],
        roles: &[Role],
        traffic: Option<Traffic>,
    ) -> Result<Vec<Speed>, Stop<S::Halt>> {
        let mut speeds = Vec::new();
        for &role in roles {
            let depths = self.depths(role, traffic);
            let salt = match self.warm_salt.clone() {
                Some(salt) => salt,
                None => self.warm(&plans[0], depths[depths.len() - 1]).await?,
            };
            let mut samples = Samples { role, depths, seconds: Default::default() };
            let (streams, mut spent) = (traffic.map_or(1, |t| t.streams), Duration::ZERO);
            for round in 1.. {
                for side in [round % 2, 1 - round % 2] {
                    let (flags, depths) = (&plans[side], &samples.depths);
                    let steps = match role {
                        Role::Generated => self.generate(flags, depths, streams, &salt).await?,
                        Role::Prompt => self.prefill(flags, depths, &salt).await?,
                    };
                    spent += steps.iter().flatten().map(|step| step.took).sum::<Duration>();
                    samples.seconds[side].push(steps.iter().map(|s| per_token(role, s)).collect());
                }
                let is_final =
                    round >= MOST_ROUNDS || (spent > PATIENCE && round >= 2 * LEAST_SAMPLES);
                let speed = (round >= LEAST_SAMPLES).then(|| samples.speed(is_final));
                if let Some(speed) = speed.filter(|speed| is_final || speed.is_settled()) {
                    speeds.push(speed);
                    break;
                }
            }
        }
        Ok(speeds)
    }

    /// There is at least one.
    fn depths(&self, role: Role, traffic: Option<Traffic>) -> Vec<usize> {
        let width = if role == Role::Prompt { self.chunk() } else { WINDOW };
        let deepest = self.setting.context - 2 * width - 1;
        match traffic {
            Some(traffic) => vec![traffic.depth.clamp(1, deepest)],
            None => (self.canaries.boundaries())
                .filter(|&boundary| (width..=deepest + width).contains(&boundary))
                .flat_map(|boundary| [boundary - width, boundary])
                .collect(),
        }
    }

    /// The steps at each depth. One answer runs across a boundary, so little changes but the depth.
    async fn generate(
        &mut self,
        flags: &Flags,
        depths: &[usize],
        streams: usize,
        salt: &[u8],
    ) -> Result<Vec<Vec<StepTime>>, Stop<S::Halt>> {
        let mut windows = Vec::new();
        for pair in depths.chunks(2) {
            // Greedy answers repeat themselves, and would keep the same experts in the GPU's cache.
            let request = |seed| Request {
                sampling: Sampling { temperature: 1.0, seed, ..Sampling::GREEDY },
                ..Request::new(self.canaries.like(pair[0], 1).prompt, 2 * WINDOW + 1)
            };
            let requests = (0..streams as u64).map(request).collect();
            let mut steps = self.run(flags, requests, salt).await?.steps;
            steps.retain(|step| step.role == Role::Generated);
            let fullest = steps.iter().map(|step| step.spans.len()).max();
            steps.retain(|step| Some(step.spans.len()) == fullest);
            let below = |step: &StepTime| pair.get(1).is_none_or(|&at| step.depth() <= at);
            let (below, above) = steps.into_iter().partition(below);
            windows.extend([below, above].into_iter().take(pair.len()));
        }
        Ok(windows)
    }

    /// The steps of a chunk of new tokens at each depth.
    async fn prefill(
        &mut self,
        flags: &Flags,
        depths: &[usize],
        salt: &[u8],
    ) -> Result<Vec<Vec<StepTime>>, Stop<S::Halt>> {
        // A GPU records its commands anew for each of its two frames after a change of plan.
        let warm_ups = vec![depths[0]; if self.setting.hardware { 2 } else { 0 }];
        let mut windows = Vec::new();
        for &depth in warm_ups.iter().chain(depths) {
            let seed = blake3::hash(&self.subject.salt()).as_bytes().first_chunk().copied();
            let seed = u64::from_le_bytes(seed.unwrap_or_default());
            let request = self.canaries.with_new_ending(depth, self.chunk(), seed);
            let mut steps = self.run(flags, vec![request], salt).await?.steps;
            steps.retain(|step| step.depth() > depth);
            windows.push(steps);
        }
        Ok(windows.split_off(warm_ups.len()))
    }
}

/// In seconds. Of generating steps it takes the lower quartile, since noise only ever adds time.
fn per_token(role: Role, steps: &[StepTime]) -> f64 {
    let seconds = match role {
        Role::Prompt => {
            let rows: usize = steps.iter().map(StepTime::rows).sum();
            steps.iter().map(|step| step.took.as_secs_f64()).sum::<f64>() / rows.max(1) as f64
        }
        Role::Generated => {
            let mut each: Vec<_> =
                steps.iter().map(|step| step.took.as_secs_f64() / step.rows() as f64).collect();
            each.sort_by(f64::total_cmp);
            each.get(each.len() / 4).copied().unwrap_or_default()
        }
    };
    seconds.max(1e-9)
}

impl Speed {
    fn is_settled(&self) -> bool {
        let mut rulings = self.depths.iter().map(|depth| depth.cliff).chain([self.slower]);
        rulings.clone().any(|r| r == Ruling::Refuse) || rulings.all(|r| r == Ruling::Pass)
    }
}

impl Samples {
    fn speed(&self, is_final: bool) -> Speed {
        let [on, off] = &self.seconds;
        let loss = |(on, off): (&Vec<f64>, &Vec<f64>)| {
            on.iter().zip(off).map(|(on, off)| (on / off).ln()).sum::<f64>() / on.len() as f64
        };
        let loss = Estimate::new(on.iter().zip(off).map(loss));
        Speed {
            role: self.role,
            rounds: on.len(),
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
        if index % 2 == 1 {
            let [on, off] = [0, 1].map(|side| self.rises(side, index));
            let [rise_on, rise_off] = [&on, &off].map(|rises| Estimate::new(rises.iter().copied()));
            // A cliff that is there with the kernel off too is some other kernel's.
            let is_shared = Gate::CLIFF.is_exceeded(rise_off);
            let added = on.iter().zip(&off).map(|(on, off)| if is_shared { on - off } else { *on });
            row.cliff = Gate::CLIFF.rule(Estimate::new(added), is_final);
            let is_marked = row.cliff == Ruling::Refuse || Gate::CLIFF.is_exceeded(rise_on);
            row.cliff_on = is_marked.then(|| rise_on.value.exp_m1());
            row.cliff_off = is_shared.then(|| rise_off.value.exp_m1());
        }
        row
    }

    fn usual(&self, side: usize, index: usize) -> f64 {
        Estimate::new(self.seconds[side].iter().map(|round| round[index])).value
    }

    /// In each round, the loss from the depth before `index` to it, beyond the slope of the nearest
    /// stretch that crosses no boundary.
    fn rises(&self, side: usize, index: usize) -> Vec<f64> {
        let length = |from: usize| (self.depths[from + 1] - self.depths[from]) as f64;
        let stretch = if index >= 3 { index - 2 } else { index };
        let slope = match stretch + 1 < self.depths.len() {
            true => (self.usual(side, stretch + 1) - self.usual(side, stretch)) / length(stretch),
            false => 0.0,
        };
        let growth = slope.max(0.0) * length(index - 1);
        let rise = |round: &Vec<f64>| (round[index] / (round[index - 1] + growth)).ln();
        self.seconds[side].iter().map(rise).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEPTHS: [usize; 8] = [52, 64, 244, 256, 500, 512, 2036, 2048];

    /// The rulings on a kernel's speed and on its cliffs, where `cost` gives a token's time by side
    /// and depth. The machine drifts, each sample is out by `jitter`, and one in twenty by far more.
    fn rulings(seed: u64, jitter: f64, cost: impl Fn(usize, usize) -> f64) -> [Ruling; 2] {
        let (dice, mut throws) = (Sampling { seed, ..Sampling::GREEDY }, 0..);
        let mut throw = || (dice.random_bits(throws.next().unwrap()) >> 11) as f64 / 2f64.powi(53);
        let (depths, mut pace) = (DEPTHS.into(), 1.0);
        let mut samples = Samples { role: Role::Generated, depths, seconds: Default::default() };
        for round in 1.. {
            for side in [round % 2, 1 - round % 2] {
                pace *= 1.0 + jitter * (throw() - 0.5);
                let sample = |depth| {
                    let normal = (0..12).map(|_| throw()).sum::<f64>() - 6.0;
                    let spoiled = if throw() < 0.05 { 1.0 + throw() } else { 1.0 };
                    cost(side, depth) * pace * (jitter * normal).exp() * spoiled
                };
                samples.seconds[side].push(DEPTHS.map(sample).into());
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
    fn neither_a_steep_slope_nor_a_cliff_that_is_there_without_it_counts_against_a_kernel() {
        assert_eq!(rulings(0, 0.0, |_, depth| depth as f64), [Ruling::Pass; 2]);
        let shared = |side, depth| plain(side, depth) * if depth >= 512 { 1.3 } else { 1.0 };
        assert_eq!(rulings(0, 0.0, shared), [Ruling::Pass; 2]);
    }
}
