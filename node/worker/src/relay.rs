//! A supervisor's waiting, in which it passes requests to the engine and tokens back.

use std::time::Duration;

use lazaret_backend::Flags;
use lazaret_check::canary::Answers;
use lazaret_engine::{Event, Refusal, Request, Settings};
use lazaret_proto::FaultKind;
use tokio::time::{Instant, timeout};
use tracing::{error, warn};

use crate::answer::{Order, Update};
use crate::care::Errand;
use crate::convert;
use crate::cost::Account;
use crate::health::{Charge, Conclusion, Stage};
use crate::job::Purpose;
use crate::messages::{FromEngine, ToEngine};
use crate::supervisor::{Finding, Halt, Inbox, Supervisor, Turn};

impl Supervisor {
    /// Dropping this future loses nothing.
    pub(crate) async fn serve_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<(), Halt> {
        loop {
            self.settle();
            if done(self) {
                return Ok(());
            }
            self.take_next().await?;
        }
    }

    /// False if the time ran out first.
    pub(crate) async fn serve_at_most(
        &mut self,
        limit: Duration,
        done: impl Fn(&Self) -> bool,
    ) -> Result<bool, Halt> {
        Ok(timeout(limit, self.serve_until(done)).await.ok().transpose()?.is_some())
    }

    pub(crate) async fn serve_during<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Halt> {
        tokio::select! {
            done = work => Ok(done),
            Err(halt) = self.serve_until(|_| false) => Err(halt),
        }
    }

    /// Runs requests of the node's own, which share cached pages only under the same salt.
    pub(crate) async fn probe(
        &mut self,
        requests: Vec<Request>,
        salt: &[u8],
    ) -> Result<Answers, Halt> {
        self.start_probes(requests, salt);
        self.serve_until(|s| !s.engine.session.has_probes()).await?;
        Ok(self.engine.session.take_run().answers)
    }

    /// The time of a step with only this request in it. Clients' streams stand still meanwhile,
    /// for `limit` at most, but not before it has its place on the device.
    pub(crate) async fn time_alone(
        &mut self,
        request: Request,
        salt: &[u8],
        limit: Duration,
    ) -> Result<Option<Duration>, Halt> {
        self.start_probes(vec![request], salt);
        let is_done = |s: &Self| !s.engine.session.has_probes();
        self.serve_until(|s| is_done(s) || s.engine.session.probe_tokens() > 0).await?;
        let turn = std::mem::replace(&mut self.turn, Turn::Paused);
        self.engine.session.hold_jobs(true).iter().for_each(|hold| self.send(hold));
        let timed = self.serve_at_most(limit, is_done).await;
        self.turn = turn;
        self.engine.session.hold_jobs(false).iter().for_each(|release| self.send(release));
        timed?;
        self.engine.session.drop_probes().iter().for_each(|cancel| self.send(cancel));
        Ok(self.engine.session.step_time(1))
    }

    fn start_probes(&mut self, mut requests: Vec<Request>, salt: &[u8]) {
        requests.iter_mut().for_each(|request| request.cache_salt = salt.to_vec());
        let start = self.engine.session.start_probes(requests);
        self.send(&start);
    }

    pub(crate) fn fresh_salt(&mut self) -> Vec<u8> {
        self.salts += 1;
        format!("\0the node's own, number {}", self.salts).into()
    }

    /// Puts the engine on a trial's plan, or with none on clients'.
    pub(crate) async fn bind(&mut self, trial_flags: Option<Flags>) -> Result<(), Halt> {
        self.trial_flags = trial_flags;
        self.serve_until(|s| s.engine.session.runs(s.wanted_flags())).await
    }

    fn wanted_flags(&self) -> &Flags {
        self.trial_flags.as_ref().unwrap_or(&self.serving)
    }

    pub(crate) fn has_requests(&self) -> bool {
        self.engine.session.has_clients() || !self.waiting.is_empty()
    }

    pub(crate) fn longest_wait(&self) -> Option<Duration> {
        self.waiting.iter().map(|job| job.waiting_since).min().as_ref().map(Instant::elapsed)
    }

    pub(crate) fn send(&mut self, message: &ToEngine) {
        if let Err(error) = self.engine.process.pipe.send(message) {
            error!("cannot encode a message for the engine: {error}");
        }
    }

    /// Brings the engine's plan and its requests to what they should be.
    fn settle(&mut self) {
        self.refuse_if_shut();
        if self.engine.session.flags != *self.wanted_flags() {
            let (wanted, session) = (self.wanted_flags().clone(), &mut self.engine.session);
            // Qualifying changes plan many times, and clients would lose their cache at each.
            let keeps_cache = self.trial_flags.is_some() || wanted == session.cached_under;
            let bind = match self.is_qualifying && keeps_cache {
                true => session.borrow(wanted),
                false => session.bind(wanted),
            };
            self.send(&bind);
        }
        match self.turn {
            Turn::Own => return self.suspend_jobs(0),
            Turn::Paused => return,
            Turn::Clients => {}
        }
        while let Some(next) = self.waiting.front() {
            if next.purpose == Purpose::Alone {
                self.suspend_jobs(1);
                if self.engine.session.has_clients() {
                    return;
                }
            }
            let session = &mut self.engine.session;
            if !session.runs(&self.serving) || session.has_one_alone() {
                return;
            }
            let start = self.waiting.pop_front().map(|job| session.start(job));
            start.iter().for_each(|start| self.send(start));
        }
    }

    /// They go back to wait, at this place in the line.
    fn suspend_jobs(&mut self, place: usize) {
        for (job, cancel) in self.engine.session.suspend().into_iter().rev() {
            self.send(&cancel);
            self.waiting.insert(place, job);
        }
    }

    async fn take_next(&mut self) -> Result<(), Halt> {
        let is_empty = !self.has_requests();
        let Inbox { orders, stopping } = &mut self.inbox;
        let (process, session) = (&mut self.engine.process, &mut self.engine.session);
        let stopped = async { drop(stopping.wait_for(|&stopping| stopping).await) };
        let message = tokio::select! {
            message = process.pipe.receive() => message,
            Some(order) = orders.recv() => return self.take_order(order),
            _ = self.ticks.tick(), if session.needs_ticks() || self.meter.has_news => {
                session.tick().map_err(|hang| Halt::fault(convert::engine_fault(&hang.into())))?;
                let mut load = session.report_load();
                load.waiting += self.waiting.len() as u32;
                self.starter.report.update(|status| {
                    status.load = Some(load);
                    self.meter.show(&mut status.kernels);
                    status.health.get_or_insert_default().work = Some(self.cost.report());
                });
                return Ok(());
            }
            () = stopped, if is_empty => return Err(Halt::Stop),
        };
        let is_serving = self.trial_flags.is_none() && session.runs(&self.serving);
        match message {
            Ok(FromEngine::Progress(events, load, step)) => {
                if let Some(step) = &step {
                    let own =
                        if self.turn == Turn::Own { Account::Trials } else { Account::Canaries };
                    self.cost.charge(step, |id| session.account(id, own));
                    if is_serving && let Some(shape) = session.shape_of(&events) {
                        self.meter.time(shape, step.took);
                    }
                }
                session.take_progress(events, load, step)
            }
            Ok(FromEngine::Dispatched(counts)) if is_serving => {
                self.meter.count(session.ready.device.backend, counts);
            }
            Ok(FromEngine::Dispatched(counts)) => session.take_dispatches(counts),
            Ok(FromEngine::Dispatching(key)) => session.take_dispatching(key),
            Ok(FromEngine::Refused(id, why)) => session.take_event(id, Event::Refused(why)),
            Ok(FromEngine::Bound(plan_hash)) => {
                session.take_plan(plan_hash);
                self.publish();
            }
            Ok(FromEngine::Checked(name, state)) => {
                self.chart.checks.insert(name, state);
                self.publish();
            }
            Ok(FromEngine::LaneFailed(failure)) => {
                let from_outside = failure.cause == lazaret_llama_server::Cause::Killed;
                let fault = convert::lane_failure(&failure);
                return Err(Halt::Fault(Box::new(Finding { fault, charge: None, from_outside })));
            }
            Ok(FromEngine::Failed(fault)) => {
                return Err(Halt::fault(convert::engine_fault(&fault)));
            }
            Ok(_) => {}
            Err(error) => {
                let (fault, from_outside) = process.crash(error).await;
                return Err(Halt::Fault(Box::new(Finding { fault, charge: None, from_outside })));
            }
        }
        Ok(())
    }

    pub(crate) fn take_order(&mut self, order: Order) -> Result<(), Halt> {
        match order {
            Order::Generate(job) => {
                // Refusing here, and not in the engine, spares the coordinator the wait for a step.
                let held = self.engine.session.clients() + self.waiting.len();
                if held >= Settings::default().queue {
                    job.updates.send(Update::End(convert::refusal(&Refusal::QueueFull(held))));
                    return Ok(());
                }
                if job.purpose != Purpose::Audit && self.out.is_none() {
                    self.chart.count_served(&job.request_id);
                }
                self.waiting.push_back(*job);
            }
            Order::Cancel(id) => {
                self.waiting.retain(|job| job.id != id);
                self.engine.session.cancel(id).iter().for_each(|cancel| self.send(cancel));
            }
            Order::Care(errand) => return self.run_errand(errand),
        }
        Ok(())
    }

    pub(crate) fn run_errand(&mut self, errand: Errand) -> Result<(), Halt> {
        let stage = self.chart.stage;
        match errand {
            Errand::Obey(orders) => self.chart.take_orders(&orders),
            Errand::Read { run_canaries, reply } => drop(reply.send(self.meter.read(run_canaries))),
            // One that is dropped is asked again.
            Errand::Qualify(summons) => {
                if stage == Stage::Healthy && self.out.is_none() && !self.is_qualifying {
                    self.summons.get_or_insert(summons);
                    return Err(Halt::Changed);
                }
            }
            Errand::Retry => {
                self.retry = stage == Stage::Out;
                self.chart.pardon_suspects();
            }
            Errand::Wake => {}
            Errand::Bystander(model) => self.note_bystander(&model),
            Errand::Adjourn => {
                let why = "the model was unloaded before its experiment ended";
                self.chart.conclude(Conclusion::Unknown { why, repeated: true });
            }
            Errand::Drill(drill) => {
                match drill {
                    Some(drill) => {
                        warn!(model = self.chart.model, "a drill begins: {drill}");
                        self.chart.add_drill(drill);
                    }
                    None => self.chart.clear_drills(),
                }
                self.send(&ToEngine::Drill(self.chart.drills.clone()));
            }
            // It is about clients' plan, and so is the experiment that would follow.
            accusation @ Errand::Accuse { .. } if self.is_qualifying => {
                self.put_off = Some(accusation);
                return Err(Halt::Changed);
            }
            Errand::Accuse { plan_hash, detail, charge } => {
                let is_current = plan_hash == self.engine.session.ready.plan_hash.to_string();
                if is_current && !matches!(stage, Stage::Suspect | Stage::Out) {
                    let kind = match charge {
                        Charge::WrongAnswer(..) => FaultKind::WrongAnswer,
                        Charge::SlowerBy(_) => FaultKind::Slow,
                    };
                    let (fault, charge) = (convert::fault(kind, detail), Some(charge));
                    return Err(Halt::Fault(Box::new(Finding {
                        fault,
                        charge,
                        from_outside: false,
                    })));
                }
            }
        }
        self.publish();
        if self.chart.stage == stage { Ok(()) } else { Err(Halt::Changed) }
    }
}
