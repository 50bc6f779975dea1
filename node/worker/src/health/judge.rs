//! Whether a round of canaries was answered rightly: to the bit under a plan that is known, and
//! within tolerance of the CPU under one that is new.

use futures_util::FutureExt;
use lazaret_backend::PlanHash;
use lazaret_check::canary::{self, Comparison};

use super::journal::Baseline;
use super::watch::Round;
use crate::supervisor::{Halt, Supervisor};

const BASELINES_KEPT: usize = 64;

impl Supervisor {
    /// The inner error says how the answers are wrong.
    pub(crate) async fn judge(&mut self, round: &Round) -> Result<Result<(), String>, Halt> {
        let known = match self.compare(round) {
            Ok(baseline) => baseline.and_then(|baseline| baseline.divergence),
            Err(how) => return Ok(Err(how)),
        };
        let state = match known {
            _ if round.is_cpu_route => "not needed: this plan is the CPU route".to_owned(),
            Some(divergence) => format!("passed, with a KL of {divergence:.5}"),
            None => return self.hold_to_the_cpu(round).await,
        };
        self.chart.checks.insert("reference".into(), state);
        Ok(Ok(()))
    }

    /// Holds a round to its plan's baseline, or makes it the baseline. An engine that does not keep
    /// its bits has none, so each of its rounds is as a new plan's.
    pub(super) fn compare(&mut self, round: &Round) -> Result<Option<Baseline>, String> {
        let (digest, depth) = (canary::digest(&round.answers), self.lookout.canaries().depth());
        if !self.keeps_bits() {
            if !self.lookout.canaries().fit(&round.answers) {
                return Err("llama-server could not finish the canaries".into());
            }
            let state = format!("held to the reference only, to a depth of {depth}");
            self.chart.checks.insert("canaries".into(), state);
            return Ok(None);
        }
        let before = self.take_baseline(round.plan);
        let baseline = match before.clone() {
            Some(baseline) if baseline.digest == digest => Baseline { confirmed: true, ..baseline },
            Some(baseline) => {
                self.chart.journal.baselines.extend(baseline.confirmed.then_some(baseline));
                return Err(
                    "the canaries' answers differ from those that this plan gave before".into()
                );
            }
            None => {
                let (plan_hash, canaries) = (round.plan.to_string(), self.lookout.canaries().id());
                Baseline { plan_hash, canaries, digest, ..Baseline::default() }
            }
        };
        let baselines = &mut self.chart.journal.baselines;
        baselines.drain(..baselines.len().saturating_sub(BASELINES_KEPT - 1));
        baselines.push(baseline.clone());
        if before.as_ref() != Some(&baseline) {
            self.chart.save();
        }
        let state = if baseline.confirmed { "passed" } else { "first run made" };
        self.chart.checks.insert("canaries".into(), format!("{state}, to a depth of {depth}"));
        Ok(Some(baseline))
    }

    /// It waits for the common canaries' reference. That of a GPU's deep ones takes the CPU several
    /// times as long, so it is only begun, and is used in the first round that finds it there.
    async fn hold_to_the_cpu(&mut self, round: &Round) -> Result<Result<(), String>, Halt> {
        let (mut references, all) =
            (self.lookout.references.clone(), self.lookout.canaries().clone());
        if self.chart.checks.get("reference").is_none_or(|state| !state.starts_with("passed")) {
            self.chart.checks.insert("reference".into(), "being computed on the CPU".into());
            self.publish();
        }
        let common = all.common();
        let comparing = Comparison::to_the_cpu(&mut references, &common, &round.answers);
        let Ok(found) = self.serve_during(comparing).await?;
        let mut found = match found {
            Ok(found) => found,
            Err(why) => {
                self.chart.checks.insert("reference".into(), format!("not available: {why}"));
                return Ok(Ok(()));
            }
        };
        let mut lacking = String::new();
        if !found.is_clearly_over() && common.depth() < all.depth() {
            match Comparison::to_the_cpu(&mut references, &all, &round.answers).now_or_never() {
                Some(Ok(Ok(deep))) => found = deep,
                _ => lacking = format!(", so far only to a depth of {}", common.depth()),
            }
        }

        let (kl, limit, is_wrong) = (found.closeness.kl, found.limit, found.is_clearly_over());
        if let Some(baseline) = self.take_baseline(round.plan).filter(|_| !is_wrong) {
            let divergence = lacking.is_empty().then_some(kl);
            self.chart.journal.baselines.push(Baseline { divergence, ..baseline });
        }
        self.chart.save();
        let how = format!("a KL of {kl:.5} from the CPU, where {limit:.5} is allowed");
        let state = match found.is_within() {
            true => format!("passed, with a KL of {kl:.5}{lacking}"),
            false if is_wrong => format!("failed, with {how}"),
            false => format!("passed within the error of so few tokens, with {how}{lacking}"),
        };
        self.chart.checks.insert("reference".into(), state);
        Ok(if is_wrong { Err(format!("the canaries have {how}")) } else { Ok(()) })
    }

    fn take_baseline(&mut self, plan: PlanHash) -> Option<Baseline> {
        let (plan, canaries) = (plan.to_string(), self.lookout.canaries().id());
        let baselines = &mut self.chart.journal.baselines;
        let index = baselines.iter().position(|b| b.plan_hash == plan && b.canaries == canaries)?;
        Some(baselines.remove(index))
    }

    pub(crate) fn keeps_bits(&self) -> bool {
        self.engine.session.ready.device.backend.keeps_bits()
    }
}
