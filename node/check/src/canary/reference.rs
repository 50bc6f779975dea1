//! Holding a plan to the CPU route, at the least cost that settles the matter.
//!
//! The limit is three times the model's noise, and never under [`LEAST_LIMIT`]. Measuring the noise
//! takes the CPU's plain kernels, which are slow, so it is put off until a plan is over the least
//! limit, and then begins with the shallowest canary.

use serde::Serialize;

use super::{Answers, Canaries, Closeness};

/// No model is held to less.
pub const LEAST_LIMIT: f64 = 0.01;

const NOISE_TIMES: f64 = 3.0;

/// Deeper canaries may be noisier than shallow ones, but not so much as to excuse a plan that is
/// this many times over its limit.
const DOUBT: f64 = 5.0;

/// Which of the CPU's kernels give a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// The default plan: the CPU route.
    Tuned,
    Plain,
}

pub trait Referee: Send {
    /// Why the caller must give up.
    type Halt: Send;

    /// The CPU's answers to [`Canaries::as_prompts`], or why there are none.
    fn reference(
        &mut self,
        canaries: &Canaries,
        route: Route,
    ) -> impl Future<Output = Result<Result<Answers, String>, Self::Halt>> + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Comparison {
    #[serde(flatten)]
    pub closeness: Closeness,
    pub limit: f64,
    /// None if the least limit was enough.
    pub noise: Option<f64>,
}

impl Comparison {
    /// Holds answers to the CPU's. The inner error says why the CPU has none.
    pub async fn to_the_cpu<R: Referee>(
        referee: &mut R,
        canaries: &Canaries,
        answers: &Answers,
    ) -> Result<Result<Self, String>, R::Halt> {
        let closeness = match referee.reference(canaries, Route::Tuned).await? {
            Ok(reference) => Closeness::new(&reference, answers),
            Err(why) => return Ok(Err(why)),
        };
        Self::with_limit(referee, canaries, closeness).await
    }

    /// Finds the limit for `closeness`, measuring the noise on more and more of `canaries` while
    /// there is doubt.
    pub async fn with_limit<R: Referee>(
        referee: &mut R,
        canaries: &Canaries,
        closeness: Closeness,
    ) -> Result<Result<Self, String>, R::Halt> {
        let mut this = Self { closeness, limit: LEAST_LIMIT, noise: None };
        if this.is_within() {
            return Ok(Ok(this));
        }
        for (index, stage) in canaries.stages().iter().enumerate() {
            let tuned = referee.reference(canaries, Route::Tuned).await?;
            let noise = match (tuned, referee.reference(stage, Route::Plain).await?) {
                (Ok(tuned), Ok(plain)) => Closeness::new(&tuned, &plain),
                (Err(why), _) | (_, Err(why)) => return Ok(Err(why)),
            };
            (this.noise, this.limit) = (Some(noise.kl), LEAST_LIMIT.max(NOISE_TIMES * noise.kl));
            // A few tokens may have made the noise look larger than it is.
            let is_safe = closeness.kl <= NOISE_TIMES * (noise.kl - noise.kl_error);
            if is_safe || (index > 0 && closeness.kl > DOUBT * this.limit) {
                break;
            }
        }
        Ok(Ok(this))
    }

    pub fn is_within(&self) -> bool {
        self.closeness.kl <= self.limit
    }

    /// Whether it is over the limit by more than another choice of tokens could explain. In a
    /// mixture of experts, a few tokens that took another expert can make most of the mean.
    pub fn is_clearly_over(&self) -> bool {
        self.closeness.kl - 3.0 * self.closeness.kl_error > self.limit
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::FutureExt;
    use lazaret_backend::{Sampled, TokenId};

    use super::*;

    /// Answers whose KL from those of zero is `kl(canary, token)`.
    fn answers(canaries: &Canaries, kl: impl Fn(usize, usize) -> f64) -> Answers {
        let sampled = |kl: f64| {
            let first = 0.5 + (1.0 - (-2.0 * kl).exp()).sqrt() / 2.0;
            let top = [(0, first), (1, 1.0 - first)].map(|(id, p)| (TokenId(id), p.ln() as f32));
            Sampled { token: TokenId(0), logprob: 0.0, top: top.into() }
        };
        let answer = |canary| (0..128).map(|token| sampled(kl(canary, token))).collect();
        (0..canaries.requests().len()).map(answer).collect()
    }

    struct Cpu {
        /// On each canary.
        noise: [f64; 6],
        plain_depths: Vec<usize>,
    }

    impl Referee for Cpu {
        type Halt = Infallible;

        async fn reference(
            &mut self,
            canaries: &Canaries,
            route: Route,
        ) -> Result<Result<Answers, String>, Infallible> {
            let is_plain = route == Route::Plain;
            self.plain_depths.extend(is_plain.then(|| canaries.depth()));
            Ok(Ok(answers(canaries, |canary, _| if is_plain { self.noise[canary] } else { 0.0 })))
        }
    }

    fn compare(noise: [f64; 6], kl: impl Fn(usize, usize) -> f64) -> (Comparison, Vec<usize>) {
        let (canaries, mut cpu) =
            (Canaries::new(1000, 9000, true), Cpu { noise, plain_depths: Vec::new() });
        let found = answers(&canaries, kl);
        let comparison = Comparison::to_the_cpu(&mut cpu, &canaries, &found).now_or_never();
        (comparison.unwrap().unwrap().unwrap(), cpu.plain_depths)
    }

    #[test]
    fn the_noise_is_measured_only_past_the_least_limit_and_then_triples_it() {
        let (under, asked) = compare([0.005; 6], |_, _| 0.009);
        assert_eq!((under.is_within(), under.limit, asked), (true, 0.01, vec![]));
        let (over, asked) = compare([0.005; 6], |_, _| 0.014);
        assert_eq!((over.is_within(), asked), (true, vec![160]));
        assert!((over.limit - 0.015).abs() < 1e-5, "{over:?}");
        assert_eq!(compare([0.001; 6], |_, _| 0.014).0.limit, 0.01);
    }

    #[test]
    fn a_plan_in_doubt_is_failed_only_by_the_noise_of_the_very_same_tokens() {
        let deeper_is_noisier = [0.004, 0.004, 0.004, 0.01, 0.04, 0.04];
        let (healthy, asked) = compare(deeper_is_noisier, |at, _| 2.0 * deeper_is_noisier[at]);
        assert_eq!((healthy.is_within(), asked), (true, vec![160, 608, 2144, 8288]));
        let (broken, asked) = compare([0.004; 6], |at, _| if at >= 3 { 0.5 } else { 0.008 });
        assert_eq!((broken.is_clearly_over(), asked), (true, vec![160, 608]));
    }

    #[test]
    fn a_few_wild_tokens_put_a_plan_over_its_limit_but_not_clearly() {
        let (unlucky, _) = compare([0.004; 6], |_, token| if token == 9 { 1.0 } else { 0.008 });
        assert_eq!((unlucky.is_within(), unlucky.is_clearly_over()), (false, false));
    }
}
