//! The stages in which no incident is open: canaries now and then, probation, and being out.

use std::time::Duration;

use lazaret_backend::{BackendKind, Flags, PlanHash};
use lazaret_check::blame::Case;
use lazaret_check::canary::{self, Answers, Canaries, LEAST_LIMIT};
use lazaret_proto::{FaultKind, Pace};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::chart::Stage;
use super::journal::Baseline;
use super::reference::{Referee, Reference};
use crate::convert;
use crate::supervisor::{Halt, Supervisor};

/// A round of canaries is followed by this many times its length in rest, so they take 1% of a
/// node's time at most. A node that has served nothing since rests longer still.
const REST_TIMES: u32 = 100;
const IDLE_REST_TIMES: u32 = 20;
const LEAST_REST: Duration = Duration::from_secs(30);

/// Rounds that a node which was out must pass: some 600 steps, as an experiment's pass takes.
const RETEST_ROUNDS: usize = 5;

/// Clients stand still for the pacer's few steps, and never for much longer than those should take.
const LEAST_PAUSE_LIMIT: Duration = Duration::from_secs(1);

/// The plain kernels can take an hour over a large model's deep canaries. They are asked only
/// about a plan that is less than this many times over the limit that the shallow ones give.
const DOUBT: f64 = 3.0;

const BASELINES_KEPT: usize = 64;

/// What the canaries need from one round to the next.
pub(crate) struct Lookout {
    canaries: Canaries,
    reference: Reference,
    /// From the plain kernels, whose distance from the reference is the model's noise: on the
    /// shallow canaries, and on them all.
    plain: [Reference; 2],
    last_round: Duration,
    /// A step of the pacer, as last measured.
    pub pace: Option<Duration>,
    paces: u64,
    /// A node that is out for being slow stays out while its steps take longer than this.
    pub too_slow: Option<Duration>,
}

impl Lookout {
    pub fn new(canaries: Canaries, referee: &Referee) -> Self {
        let plain = |canaries| referee.reference(canaries, Flags::all_off(BackendKind::Cpu));
        Self {
            reference: referee.reference(canaries.clone(), Flags::default()),
            plain: [canaries.shallow(), canaries.clone()].map(plain),
            canaries,
            last_round: Duration::ZERO,
            pace: None,
            paces: 0,
            too_slow: None,
        }
    }

    pub fn canaries(&self) -> &Canaries {
        &self.canaries
    }
}

/// The canaries' answers under one plan.
pub(crate) struct Round {
    pub plan: PlanHash,
    pub is_cpu_route: bool,
    pub answers: Answers,
}

impl Supervisor {
    /// Serves, and checks itself between rests.
    pub(crate) async fn watch(&mut self) -> Result<(), Halt> {
        let set = self.config.canary_interval;
        let rest = set.unwrap_or(LEAST_REST.max(self.lookout.last_round * REST_TIMES));
        self.serve_at_most(rest, |s| s.meter.wants_canaries).await?;
        if set.is_none() && !self.lookout.last_round.is_zero() {
            let is_due = |s: &Self| s.chart.served_count > 0 || s.meter.wants_canaries;
            self.serve_at_most(rest * (IDLE_REST_TIMES - 1), is_due).await?;
        }
        self.check().await
    }

    /// Probation begins with canaries, which then stand in for clients if there are none.
    pub(crate) async fn prove(&mut self) -> Result<(), Halt> {
        let round = self.round().await?;
        self.compare(&round).map_err(wrong_answer)?;
        self.chart.stage = Stage::Probation;
        self.publish();
        let length = self.chart.back_off(self.config.probation);
        let ends = Instant::now() + length;
        while let Some(left) = ends.checked_duration_since(Instant::now()) {
            let rest = (length / 4).max(self.lookout.last_round);
            self.serve_during(sleep(rest.min(left))).await?;
            if rest < left {
                self.check().await?;
            }
        }
        info!(model = ?self.chart.model, "probation is over");
        (self.chart.stage, self.chart.journal.strikes) = (Stage::Healthy, 0);
        self.chart.save();
        Ok(())
    }

    /// Waits out the back-off, then tries the canaries. A fault in them doubles the back-off.
    pub(crate) async fn sit_out(&mut self) -> Result<(), Halt> {
        self.serve_at_most(self.chart.back_off(self.config.probation), |s| s.retry).await?;
        self.retry = false;
        for _ in 0..RETEST_ROUNDS {
            self.check().await?;
        }
        if self.lookout.pace.zip(self.lookout.too_slow).is_some_and(|(step, limit)| step > limit) {
            warn!(model = ?self.chart.model, "it is still slow, and stays out");
            self.chart.journal.strikes += 1;
        } else {
            (self.chart.stage, self.chart.journal.out) = (Stage::Proving, None);
            self.lookout.too_slow = None;
        }
        self.chart.save();
        Ok(())
    }

    async fn check(&mut self) -> Result<(), Halt> {
        let served = self.chart.served_count;
        let round = self.round().await?;
        self.judge(&round).await?.map_err(wrong_answer)?;
        self.chart.vouch_for(served);
        self.meter.pass_canaries(round.plan);
        self.publish();
        Ok(())
    }

    /// One round beside clients' requests, under the plan that they get.
    pub(crate) async fn round(&mut self) -> Result<Round, Halt> {
        loop {
            self.bind(None).await?;
            let (began, bindings) = (Instant::now(), self.engine.session.bindings);
            let salt = self.fresh_salt();
            if !self.engine.session.ready.hardware {
                for prefix in self.lookout.canaries.prefixes().collect::<Vec<_>>() {
                    self.probe(vec![prefix], &salt).await?;
                }
            }
            let answers = self.probe(self.lookout.canaries.requests().to_vec(), &salt).await?;
            let (pacer, limit) =
                (self.lookout.canaries.pacer(), LEAST_PAUSE_LIMIT.max(began.elapsed() / 4));
            let pace = self.time_alone(pacer, &salt, limit).await?;
            // A round that spans two plans proves nothing of either.
            if self.engine.session.bindings != bindings {
                continue;
            }
            self.lookout.last_round = began.elapsed();
            if let Some(step) = pace {
                (self.lookout.pace, self.lookout.paces) = (pace, self.lookout.paces + 1);
                let micros_per_token = u32::try_from(step.as_micros()).unwrap_or(u32::MAX);
                self.chart.pace = Some(Pace { micros_per_token, runs: self.lookout.paces });
            }
            return Ok(self.round_of(answers));
        }
    }

    /// Answers that the plan now bound has just given.
    pub(crate) fn round_of(&self, answers: Answers) -> Round {
        let (ready, flags) = (&self.engine.session.ready, &self.engine.session.flags);
        let all_on = |flags| Case::suspects(&ready.device, flags);
        let is_cpu_route =
            ready.device.backend == BackendKind::Cpu && all_on(flags) == all_on(&Flags::default());
        Round { plan: ready.plan_hash, is_cpu_route, answers }
    }

    /// The inner error says how the answers are wrong.
    pub(crate) async fn judge(&mut self, round: &Round) -> Result<Result<(), String>, Halt> {
        let known = match self.compare(round) {
            Ok(baseline) => baseline.divergence,
            Err(how) => return Ok(Err(how)),
        };
        let state = match known {
            _ if round.is_cpu_route => "not needed: this plan is the CPU route".to_owned(),
            Some(divergence) => format!("passed, with a KL of {divergence:.5}"),
            None => return self.qualify(round).await,
        };
        self.chart.checks.insert("reference".into(), state);
        Ok(Ok(()))
    }

    /// Holds a round to its plan's baseline, or makes it the baseline.
    fn compare(&mut self, round: &Round) -> Result<Baseline, String> {
        let (digest, depth) = (canary::digest(&round.answers), self.lookout.canaries.depth());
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
                let (plan_hash, canaries) = (round.plan.to_string(), self.lookout.canaries.id());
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
        Ok(baseline)
    }

    /// Holds a new plan to the CPU reference. The model's noise is slow to measure, so that is
    /// done only for a plan that is outside the least limit.
    async fn qualify(&mut self, round: &Round) -> Result<Result<(), String>, Halt> {
        self.chart.checks.insert("reference".into(), "being computed on the CPU".into());
        self.publish();
        let mut limit = LEAST_LIMIT;
        let reference = self.serve_during(self.lookout.reference.clone()).await?;
        let from_reference = |answers: &Answers| match &reference {
            Ok(reference) => Ok(canary::divergence(reference, answers)),
            Err(why) => Err(why.clone()),
        };
        let mut found = from_reference(&round.answers);
        for (plain, doubt) in self.lookout.plain.clone().into_iter().zip([f64::INFINITY, DOUBT]) {
            if found.as_ref().is_ok_and(|&found| found > limit && found < limit * doubt) {
                match self.serve_during(plain).await?.and_then(|plain| from_reference(&plain)) {
                    Ok(noise) => limit = canary::tolerance(noise),
                    Err(why) => found = Err(why),
                }
            }
        }
        let (state, judgement) = match found {
            Err(why) => (format!("not available: {why}"), Ok(())),
            Ok(divergence) => {
                let baseline = self.take_baseline(round.plan).filter(|_| divergence <= limit);
                let passed = baseline.map(|b| Baseline { divergence: Some(divergence), ..b });
                self.chart.journal.baselines.extend(passed);
                self.chart.save();
                let how =
                    format!("a KL of {divergence:.5} from the CPU, where {limit:.5} is allowed");
                match divergence <= limit {
                    true => (format!("passed, with a KL of {divergence:.5}"), Ok(())),
                    false => {
                        (format!("failed, with {how}"), Err(format!("the canaries have {how}")))
                    }
                }
            }
        };
        self.chart.checks.insert("reference".into(), state);
        Ok(judgement)
    }

    fn take_baseline(&mut self, plan: PlanHash) -> Option<Baseline> {
        let (plan, canaries) = (plan.to_string(), self.lookout.canaries.id());
        let baselines = &mut self.chart.journal.baselines;
        let index = baselines.iter().position(|b| b.plan_hash == plan && b.canaries == canaries)?;
        Some(baselines.remove(index))
    }
}

pub(crate) fn wrong_answer(how: String) -> Halt {
    Halt::fault(convert::fault(FaultKind::WrongAnswer, how))
}
