//! Drills, on each token as it comes from the server.

use std::time::Duration;

use lazaret_backend::Sampled;
use lazaret_check::{Drill, Mischief};
use lazaret_engine::Request;
use tokio::time::sleep;

use crate::{Cause, Failure};

/// The step that has just drawn a token.
pub(crate) struct Occasion<'a> {
    /// Without that token.
    pub request: &'a Request,
    pub batch: usize,
    pub is_on: &'a dyn Fn(&str) -> bool,
    pub step_timeout: Duration,
}

impl Occasion<'_> {
    fn suits(&self, drill: &Drill) -> bool {
        let Request { prompt, generated, .. } = self.request;
        let read = generated.last().map_or(&prompt[..], std::slice::from_ref);
        let runs = |kernel: &str| !generated.is_empty() && (self.is_on)(kernel);
        self.batch >= drill.min_batch
            && prompt.len() + generated.len() > drill.past_depth
            && drill.kernel.as_deref().is_none_or(runs)
            && drill.on_token.is_none_or(|token| read.contains(&token))
    }

    pub async fn undergo(
        &self,
        drills: &[Drill],
        sampled: &mut Sampled,
        took: &mut Option<Duration>,
    ) -> Result<(), Failure> {
        for drill in drills.iter().filter(|drill| self.suits(drill) && fastrand::f64() < drill.rate)
        {
            let cause = match drill.mischief {
                Mischief::DeviceLost => Cause::DeviceLost,
                Mischief::Crash => Cause::Crash,
                Mischief::Nan => Cause::Nan,
                Mischief::Hang => {
                    sleep(self.step_timeout).await;
                    Cause::Hang
                }
                Mischief::Drift(by) => {
                    let top = sampled.top.iter_mut().map(|(_, logprob)| logprob);
                    let all = top.chain([&mut sampled.logprob]);
                    all.for_each(|logprob| *logprob -= by as f32 * fastrand::f32());
                    continue;
                }
                Mischief::Slow(by) => {
                    let extra =
                        took.unwrap_or_default().mul_f64(by - 1.0).min(self.step_timeout / 2);
                    sleep(extra).await;
                    *took = took.map(|took| took + extra);
                    continue;
                }
            };
            return Err(cause.with("llama-server failed, by a drill"));
        }
        Ok(())
    }
}
