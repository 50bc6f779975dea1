//! What is done about a fault: the safe plan, then the planner's trials, in turns with clients.

use std::time::Duration;

use lazaret_check::blame::{FIRST_SUSPECT, Outcome, Trial, Verdict, Work};
use lazaret_check::canary::digest;
use lazaret_proto::{Fault, FaultKind};
use tokio::time::Instant;
use tracing::warn;

use super::chart::{Conclusion, Stage};
use super::inquiry::{Charge, Inquiry, Symptom};
use super::watch::wrong_answer;
use crate::messages::ToEngine;
use crate::supervisor::{Halt, Supervisor, Turn};

/// On a node that is never idle, requests wait this long, and for the run in progress, before they
/// get the engine back. They then keep it for twice as long as they waited.
const EXPERIMENT_TURN: Duration = Duration::from_millis(500);

/// A node that has had no request for this long is idle.
const LULL: Duration = Duration::from_millis(200);

impl Supervisor {
    /// Enters a fault that came outside a trial, and settles which plan the next engine gets.
    pub(crate) fn admit(&mut self, fault: &Fault, charge: Option<Charge>) {
        let (session, chart) = (&self.engine.session, &mut self.chart);
        match (chart.stage, &mut self.inquiry) {
            (Stage::Out, _) => chart.journal.strikes += 1,
            (Stage::Suspect, Some(inquiry)) => {
                chart.note(format!("on the safe plan, {}: {}", fault.kind().name(), fault.detail));
                // It was run alone because it may do this, which says nothing of the plan.
                if !session.has_one_alone() {
                    inquiry.faults += 1;
                    self.retreat();
                }
            }
            _ => {
                let (canaries, vocab) = (self.lookout.canaries(), self.starter.vocab());
                let (inquiry, incident) =
                    Inquiry::open(fault, charge, session, canaries, vocab, self.lookout.pace);
                let first = inquiry.suspects.iter().find(|&&name| name == FIRST_SUSPECT);
                chart.open_incident(incident, first.map_or(&[], std::slice::from_ref));
                (self.inquiry, self.crowded) = (Some(inquiry), true);
            }
        }
        self.gather(Some(fault));
    }

    /// The safe plan has failed: the next has every kernel off, and after that there is none.
    pub(crate) fn retreat(&mut self) {
        let Some(inquiry) = self.inquiry.as_mut().filter(|_| self.chart.stage == Stage::Suspect)
        else {
            return;
        };
        inquiry.vetted = inquiry.symptom != Symptom::WrongAnswers;
        if self.chart.journal.suspects.len() < inquiry.suspects.len() {
            self.chart.suspect(&inquiry.suspects);
        } else if !std::mem::replace(&mut self.chart.no_safe_plan, true) {
            self.chart.note("no plan is safe: the node refuses requests".into());
        }
    }

    /// One move of the experiment. The inquiry outlasts faults and restarts, so this can be left
    /// and entered again at any point.
    pub(crate) async fn investigate(&mut self) -> Result<(), Halt> {
        let Some(inquiry) = &self.inquiry else { return Ok(()) };
        let trial = match inquiry.planner.verdict() {
            Ok(verdict) => {
                self.conclude(verdict);
                return Ok(());
            }
            Err(trial) => trial,
        };
        if !inquiry.vetted && !self.chart.no_safe_plan {
            return self.vet().await;
        }
        self.take_the_engine().await?;
        self.run_trial(trial).await
    }

    /// For one run of the node's own, after clients have had the turn that is due to them.
    pub(super) async fn take_the_engine(&mut self) -> Result<(), Halt> {
        let patience = if self.crowded { EXPERIMENT_TURN } else { Duration::ZERO };
        let waited = self.longest_wait();
        if self.turn == Turn::Clients || waited.is_some_and(|waited| waited >= patience) {
            self.give_clients_a_turn(2 * waited.unwrap_or_default().max(EXPERIMENT_TURN)).await?;
        }
        self.turn = Turn::Own;
        self.serve_until(|s| !s.engine.session.has_clients()).await
    }

    /// Requests wait meanwhile. Two rounds, since one may only make the baseline.
    async fn vet(&mut self) -> Result<(), Halt> {
        self.turn = Turn::Own;
        for _ in 0..2 {
            let round = self.round().await?;
            self.judge(&round).await?.map_err(wrong_answer)?;
        }
        self.chart.note("the safe plan has passed the canaries".into());
        self.inquiry.iter_mut().for_each(|inquiry| inquiry.vetted = true);
        Ok(())
    }

    async fn give_clients_a_turn(&mut self, length: Duration) -> Result<(), Halt> {
        (self.turn, self.trial_flags) = (Turn::Clients, None);
        self.serve_until(|s| s.longest_wait().is_none()).await?;
        let (ends, mut crowded) = (Instant::now() + length, true);
        while crowded && let Some(left) = ends.checked_duration_since(Instant::now()) {
            if self.serve_at_most(left, |s| !s.has_requests()).await? {
                crowded = self.serve_at_most(LULL, Self::has_requests).await?;
            }
        }
        self.crowded = crowded;
        Ok(())
    }

    async fn run_trial(&mut self, trial: Trial) -> Result<(), Halt> {
        let Some(inquiry) = &self.inquiry else { return Ok(()) };
        let sought = inquiry.detail.clone();
        if inquiry.planner.tallies().iter().all(|tally| tally.trial != trial) {
            let off = if trial.off.is_empty() { "nothing".into() } else { trial.off.join(", ") };
            self.chart.note(format!("running {} with {off} off", inquiry.describe(trial.work)));
            // If this takes the machine down, the journal says what it was.
            self.chart.save();
            self.publish();
        }
        let (began, steps_before) = (Instant::now(), self.engine.session.steps);
        let is_traced = self.begin_trace(&trial);
        self.set_on_trial(true);
        let ran = self.attempt(&trial).await;
        let is_anothers = matches!(&ran, Err(Halt::Fault(it)) if self.is_anothers_reset(&it.fault));
        self.set_on_trial(false);
        if is_anothers {
            self.chart
                .note("another model has reset the device, so that run does not count".into());
            return self.restart().await;
        }
        if is_traced {
            self.send(&ToEngine::Trace(false));
        }
        let steps = (self.engine.session.steps - steps_before).max(1);
        let (failure, fault) = match ran {
            Ok(failure) => (failure, None),
            // A kill from outside says nothing of the trial, unless such kills are what is sought.
            Err(Halt::Fault(finding))
                if !finding.from_outside || finding.fault.detail == sought =>
            {
                (Some(self.engine.session.probe_tokens() as u64), Some(finding.fault))
            }
            Err(halt) => return Err(halt),
        };
        self.gather(fault.as_ref());
        let device_lost = fault.as_ref().is_some_and(|fault| fault.kind() != FaultKind::Nan);
        let Some(inquiry) = &mut self.inquiry else { return Ok(()) };
        // A plan that is known to answer wrongly serves nothing.
        let is_the_safe_plan =
            self.chart.journal.suspects.iter().all(|name| trial.off.contains(&&**name));
        let condemned = is_the_safe_plan
            && failure.is_some()
            && fault.is_none()
            && inquiry.symptom == Symptom::WrongAnswers;
        inquiry
            .planner
            .record(trial, Outcome { steps, took: began.elapsed(), failure, device_lost });
        if let Some(incident) = self.chart.incident() {
            incident.experiments = inquiry.experiments();
        }
        if condemned {
            self.retreat();
            self.publish();
        }
        if let Some(fault) = fault {
            warn!(model = self.chart.model, "in an experiment, {}", fault.detail);
            self.publish();
            self.starter.back_off = Duration::ZERO;
            self.restart().await?;
        }
        Ok(())
    }

    /// One run. If it fails with no fault of the engine's, a number that says how.
    async fn attempt(&mut self, trial: &Trial) -> Result<Option<u64>, Halt> {
        let Some(inquiry) = &self.inquiry else { return Ok(None) };
        let ((requests, clients), symptom) = (inquiry.requests_for(trial.work), inquiry.symptom);
        self.bind(Some(inquiry.flags_for(trial))).await?;
        let salt = self.fresh_salt();
        let mut answers = self.probe(requests, &salt).await?;

        let (session, own) = (&self.engine.session, answers.split_off(clients));
        let Some(inquiry) = &mut self.inquiry else { return Ok(None) };
        let step_time = session.step_time(usize::MAX);
        if trial.work == Work::Batch {
            inquiry.step_times.extend(step_time.map(|time| (trial.off.clone(), time)));
        }
        match symptom {
            Symptom::None => Ok(None),
            Symptom::StepsLongerThan(limit) => Ok((step_time > Some(limit)).then_some(0)),
            Symptom::WrongAnswers => {
                let (key, found) = ((session.ready.plan_hash, trial.work), digest(&answers));
                let keeps_bits = session.ready.device.backend.keeps_bits();
                if keeps_bits && *inquiry.answers.entry(key).or_insert(found) != found {
                    return Ok(Some(found));
                }
                let round = self.round_of(own);
                let wrong = !round.answers.is_empty() && self.judge(&round).await?.is_err();
                Ok(wrong.then(|| digest(&round.answers)))
            }
        }
    }

    fn conclude(&mut self, verdict: Verdict) {
        let Some(mut inquiry) = self.inquiry.take() else { return };
        let conclusion = match verdict {
            Verdict::Kernel(guilty) => {
                if let Some(incident) = self.chart.incident() {
                    incident.speed_cost = inquiry.speed_cost(&guilty);
                }
                Conclusion::Kernel(guilty)
            }
            Verdict::Node => {
                let mut why = "it fails with every kernel off, on control prompts too";
                if let Symptom::StepsLongerThan(limit) = inquiry.symptom {
                    (why, self.lookout.too_slow) =
                        ("it is slow whichever kernel is off", Some(limit));
                }
                let action = "check the device, its cooling and its driver; \
                              `lazaret nodes release NAME` then tries it at once";
                Conclusion::Node { why: why.into(), action }
            }
            Verdict::Request(index) => Conclusion::Request(inquiry.request_ids.swap_remove(index)),
            Verdict::NotReproduced => {
                Conclusion::Unknown { why: "it was not reproduced", repeated: inquiry.faults > 1 }
            }
            Verdict::Unexplained => {
                let why = "it was reproduced, but not explained within the budget";
                Conclusion::Unknown { why, repeated: true }
            }
        };
        self.chart.conclude(conclusion);
    }
}
