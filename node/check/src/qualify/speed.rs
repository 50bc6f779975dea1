//! Speed on both sides of every boundary, with the kernel on and off in turn.
//!
//! The plans alternate within a round and swap places in the next, so that a machine which speeds
//! up or slows down favours neither. Rounds go on until the gates are sure.

use std::time::Duration;

use lazaret_backend::{Flags, Role, Sampling};
use lazaret_engine::{Request, StepTime};

use super::gate::LEAST_SAMPLES;
use super::samples::{MOST_ROUNDS, Samples, Speed};
use super::{Examiner, Stop, Subject};

/// The generated tokens that are timed on each side of a boundary.
const WINDOW: usize = 12;

/// After so long on the device, a role's rounds end as soon as there are enough to refuse on.
const PATIENCE: Duration = Duration::from_secs(60);

/// What a node is serving, for a comparison of speed on the like.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub streams: usize,
    pub depth: usize,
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
            let mut samples = Samples::new(role, depths);
            let (streams, mut spent) = (traffic.map_or(1, |t| t.streams), Duration::ZERO);
            for round in 1.. {
                for side in samples.sides(round) {
                    let (flags, depths) = (&plans[side], &samples.depths);
                    let steps = match role {
                        Role::Generated => self.generate(flags, depths, streams, &salt).await?,
                        Role::Prompt => self.prefill(flags, depths, &salt).await?,
                    };
                    spent += steps.iter().flatten().map(|step| step.took).sum::<Duration>();
                    samples.record(side, round, steps.iter().map(|s| per_token(role, s)).collect());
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
