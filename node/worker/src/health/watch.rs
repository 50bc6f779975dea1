//! The stages in which no incident is open: canaries now and then, probation, and being out.

use std::time::Duration;

use lazaret_backend::{BackendKind, Flags, PlanHash};
use lazaret_check::blame::Case;
use lazaret_check::canary::{Answers, Canaries};
use lazaret_proto::{FaultKind, Pace};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::chart::Stage;
use super::reference::References;
use crate::convert;
use crate::supervisor::{Halt, Supervisor, Turn};

/// A round of canaries is followed by this many times its length in rest, so they take 1% of a
/// node's time at most. A node that has served nothing since rests longer still.
const REST_TIMES: u32 = 100;
const IDLE_REST_TIMES: u32 = 20;
const LEAST_REST: Duration = Duration::from_secs(30);

/// Rounds that a node which was out must pass: some 600 steps, as an experiment's pass takes.
const RETEST_ROUNDS: usize = 5;

/// Clients stand still for the pacer's few steps, and never for much longer than those should take.
const LEAST_PAUSE_LIMIT: Duration = Duration::from_secs(1);

/// What the canaries need from one round to the next.
pub(crate) struct Lookout {
    canaries: Canaries,
    pub references: References,
    /// The last round was not judged, for want of the reference, and a rest went on waiting for it.
    is_overdue: bool,
    last_round: Duration,
    /// A step of the pacer, as last measured.
    pub pace: Option<Duration>,
    paces: u64,
    /// A node that is out for being slow stays out while its steps take longer than this.
    pub too_slow: Option<Duration>,
}

impl Lookout {
    pub fn new(canaries: Canaries, references: References) -> Self {
        Self {
            references,
            is_overdue: false,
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
        let is_wanted =
            |s: &Self| s.meter.wants_canaries || s.lookout.is_overdue || s.may_have_been_reset();
        self.serve_at_most(rest, is_wanted).await?;
        if set.is_none() && !self.lookout.last_round.is_zero() {
            let is_due = |s: &Self| s.chart.served_count > 0 || is_wanted(s);
            self.serve_at_most(rest * (IDLE_REST_TIMES - 1), is_due).await?;
        }
        let (served, round) = (self.chart.served_count, self.round().await?);
        // The reference may be long in coming, and the rounds go on meanwhile.
        let rest = set.unwrap_or(self.lookout.last_round * REST_TIMES).max(LEAST_REST);
        let judged = timeout(rest, self.judge(&round)).await;
        self.lookout.is_overdue = judged.is_err();
        match judged {
            Ok(judgement) => self.accept(judgement?, round.plan, served).await,
            Err(_) => Ok(()),
        }
    }

    /// Probation begins with canaries, which then stand in for clients if there are none.
    pub(crate) async fn prove(&mut self) -> Result<(), Halt> {
        let round = self.round().await?;
        self.compare(&round).map_err(wrong_answer)?;
        if !self.keeps_bits() {
            let judgement = self.judge(&round).await?;
            self.accept(judgement, round.plan, 0).await?;
        }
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
        info!(model = self.chart.model, "probation is over");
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
            warn!(model = self.chart.model, "it is still slow, and stays out");
            self.chart.journal.strikes += 1;
        } else {
            (self.chart.stage, self.chart.journal.out) = (Stage::Proving, None);
            self.lookout.too_slow = None;
        }
        self.chart.save();
        Ok(())
    }

    async fn check(&mut self) -> Result<(), Halt> {
        let (served, round) = (self.chart.served_count, self.round().await?);
        let judgement = self.judge(&round).await?;
        self.accept(judgement, round.plan, served).await
    }

    /// The round began when `served` requests had been served.
    async fn accept(
        &mut self,
        mut judgement: Result<(), String>,
        plan: PlanHash,
        served: u64,
    ) -> Result<(), Halt> {
        // An engine whose bits depend on the batch is not condemned for the company that it had.
        if judgement.is_err() && !self.keeps_bits() {
            self.turn = Turn::Own;
            self.serve_until(|s| !s.engine.session.has_clients()).await?;
            let alone = self.round().await?;
            self.turn = Turn::Clients;
            judgement = self.judge(&alone).await?;
        }
        judgement.map_err(wrong_answer)?;
        self.chart.vouch_for(served);
        self.meter.pass_canaries(plan);
        // Whatever it says by now did this device no harm.
        self.kernel_log.recent();
        self.publish();
        Ok(())
    }

    /// One round beside clients' requests, under the plan that they get.
    pub(crate) async fn round(&mut self) -> Result<Round, Halt> {
        loop {
            self.bind(None).await?;
            let (began, bindings) = (Instant::now(), self.engine.session.bindings);
            let (salt, resets) = (self.fresh_salt(), self.berth.lanes.resets.count());
            if !self.engine.session.ready.hardware {
                for prefix in self.lookout.canaries.prefixes().collect::<Vec<_>>() {
                    self.probe(vec![prefix], &salt).await?;
                }
            }
            let answers = self.probe_canaries(&salt).await?;
            let (pacer, limit) =
                (self.lookout.canaries.pacer(), LEAST_PAUSE_LIMIT.max(began.elapsed() / 4));
            // A llama-server cannot hold its other streams still.
            let pace = match self.keeps_bits() || !self.has_requests() {
                true => self.time_alone(pacer, &salt, limit).await?,
                false => None,
            };
            // A round that spans two plans proves nothing of either.
            if self.engine.session.bindings != bindings {
                continue;
            }
            (self.lookout.last_round, self.resets_outlived) = (began.elapsed(), resets);
            if let Some(step) = pace {
                (self.lookout.pace, self.lookout.paces) = (pace, self.lookout.paces + 1);
                let micros_per_token = u32::try_from(step.as_micros()).unwrap_or(u32::MAX);
                self.chart.pace = Some(Pace { micros_per_token, runs: self.lookout.paces });
            }
            return Ok(self.round_of(answers));
        }
    }

    /// Together, unless the engine's answers would then depend on each other.
    async fn probe_canaries(&mut self, salt: &[u8]) -> Result<Answers, Halt> {
        let (canaries, mut answers) = (self.lookout.canaries.requests().to_vec(), Vec::new());
        for batch in canaries.chunks(if self.keeps_bits() { canaries.len() } else { 1 }) {
            answers.extend(self.probe(batch.to_vec(), salt).await?);
        }
        Ok(answers)
    }

    /// Answers that the plan now bound has just given.
    pub(crate) fn round_of(&self, answers: Answers) -> Round {
        let (ready, flags) = (&self.engine.session.ready, &self.engine.session.flags);
        let all_on = |flags| Case::suspects(&ready.device, flags);
        let is_cpu_route =
            ready.device.backend == BackendKind::Cpu && all_on(flags) == all_on(&Flags::default());
        Round { plan: ready.plan_hash, is_cpu_route, answers }
    }
}

pub(crate) fn wrong_answer(how: String) -> Halt {
    Halt::fault(convert::fault(FaultKind::WrongAnswer, how))
}
