//! Keeps one model's engine at work, and replaces it when it fails.
//!
//! What the node does of its own accord is written as plain sequences, in `health`. Whenever one
//! of them waits, it waits in `relay`, which serves clients meanwhile.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::Flags;
use lazaret_check::canary::Canaries;
use lazaret_proto::generate_reply::End;
use lazaret_proto::{Fault, ModelState, ModelStatus};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep};
use tracing::{error, info};

use crate::answer::{Order, Update};
use crate::care::Errand;
use crate::cost::Cost;
use crate::health::{
    Charge, Chart, Conclusion, Exchange, Inquiry, Lookout, References, Stage, Summons,
};
use crate::home::Home;
use crate::job::Job;
use crate::kernel_log::KernelLog;
use crate::lanes::Berth;
use crate::messages::ToEngine;
use crate::meter::Meter;
use crate::session::TICK;
use crate::starter::{LONGEST_BACK_OFF, Started, Starter};
use crate::{Config, NodeError, convert};

/// So many failures in a row, to start or to stay alive, are no accident.
const TOO_OFTEN: u32 = 3;

const REBOOT: &str = "reboot the machine";

/// Why whatever the supervisor was doing ends early.
pub(crate) enum Halt {
    Fault(Box<Finding>),
    /// An order has moved the model to another stage, or has other work for it.
    Changed,
    /// The lane has been stopped, and no answer is left.
    Stop,
}

pub(crate) struct Finding {
    pub fault: Fault,
    pub charge: Option<Charge>,
    /// The engine was ended by a signal that no kernel raises.
    pub from_outside: bool,
}

impl Halt {
    pub fn fault(fault: Fault) -> Self {
        Self::Fault(Box::new(Finding { fault, charge: None, from_outside: false }))
    }
}

/// Whose the engine is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Turn {
    Clients,
    /// Requests are taken, and wait.
    Own,
    /// For a moment. Running requests keep their places, and new ones wait.
    Paused,
}

pub(crate) struct Inbox {
    pub orders: UnboundedReceiver<Order>,
    pub stopping: watch::Receiver<bool>,
}

pub(crate) struct Supervisor {
    pub config: Config,
    pub inbox: Inbox,
    pub berth: Berth,
    pub starter: Starter,
    pub engine: Started,
    pub ticks: Interval,
    pub chart: Chart,
    pub lookout: Lookout,
    pub meter: Meter,
    pub cost: Cost,
    pub kernel_log: KernelLog,
    pub inquiry: Option<Inquiry>,
    /// A call to qualify a kernel that has yet to be taken up, and whether one has been.
    pub summons: Option<Summons>,
    pub is_qualifying: bool,
    /// What has to wait until the engine is back on clients' plan.
    pub put_off: Option<Errand>,
    pub turn: Turn,
    /// Whether clients' last turn on the engine ended before they had finished.
    pub crowded: bool,
    /// Requests that the engine does not have yet.
    pub waiting: VecDeque<Job>,
    /// The flags for clients' requests, and those of a trial that has the engine instead.
    pub serving: Flags,
    pub trial_flags: Option<Flags>,
    /// Why requests are refused, if they are.
    pub out: Option<String>,
    /// The operator has cut the back-off short.
    pub retry: bool,
    pub salts: u64,
    /// How often the device had been reset when the engine was last known to be sound.
    pub resets_outlived: u64,
    restarting: bool,
    started: Instant,
    kills: u32,
    cpu_fallback: Option<String>,
}

/// Ends when the first load fails, or when its lane has been stopped and no answer is left.
pub(crate) async fn supervise(
    mut inbox: Inbox,
    mut starter: Starter,
    berth: Berth,
    home: Arc<Home>,
    config: Config,
) -> Result<(), NodeError> {
    let name = starter.report.read(|status| status.name.clone());
    // What was learnt of one model says nothing of the next that is given its name.
    let journal = match &*starter.report.read(|status| status.manifest_id.clone()) {
        "" => home.journal(&name),
        files => home.journal(&format!("{name}+{files}")),
    };
    let chart = Chart::open(name, &config, journal);
    starter.report.update(|status| status.health = Some(chart.health(chart.journal.out.clone())));

    let mut early_orders = Vec::new();
    let engine = {
        let mut first = pin!(starter.first_start(chart.rules().flags(), &home, &berth));
        loop {
            tokio::select! {
                started = &mut first => break started?,
                _ = inbox.stopping.wait_for(|&stopping| stopping) => return Ok(()),
                Some(order) = inbox.orders.recv() => early_orders.push(order),
            }
        }
    };
    let ready = &engine.session.ready;
    let canaries = Canaries::new(starter.vocab(), ready.limits.capacity.context, ready.hardware);
    let (hash, folder) = (starter.report.read(|s| s.content_hash.clone()), home.references.clone());
    let exchange = Exchange::new(&config.join, &home.credentials);
    let references = References::new(&starter.launch, ready, hash, folder, exchange);
    let lookout = Lookout::new(canaries, references);
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let is_out = chart.stage == Stage::Out;
    let mut supervisor = Supervisor {
        cpu_fallback: ready.cpu_fallback.clone(),
        serving: chart.rules().flags(),
        config,
        inbox,
        resets_outlived: 0,
        berth,
        starter,
        engine,
        ticks,
        chart,
        lookout,
        meter: Meter::default(),
        cost: Cost::new(),
        kernel_log: KernelLog::open(),
        inquiry: None,
        summons: None,
        is_qualifying: false,
        put_off: None,
        crowded: true,
        turn: Turn::Clients,
        waiting: VecDeque::new(),
        trial_flags: None,
        out: None,
        // Whoever restarted a node that was out may have mended it.
        retry: is_out,
        salts: 0,
        restarting: true,
        started: Instant::now(),
        kills: 0,
    };
    early_orders.into_iter().for_each(|order| drop(supervisor.take_order(order)));
    supervisor.announce();
    supervisor.run().await;
    supervisor.turn_away();
    supervisor.engine.process.end().await;
    Ok(())
}

impl Supervisor {
    async fn run(&mut self) {
        loop {
            self.engine.session.drop_probes().iter().for_each(|cancel| self.send(cancel));
            if self.chart.stage != Stage::Suspect {
                (self.inquiry, self.trial_flags, self.turn) = (None, None, Turn::Clients);
                self.publish();
            }
            let is_fit = self.chart.stage == Stage::Healthy && self.out.is_none();
            let summons = self.summons.take().filter(|_| is_fit);
            let done = match self.chart.stage {
                _ if let Some(summons) = summons => self.qualify(summons).await,
                Stage::Suspect => self.investigate().await,
                Stage::Out => self.sit_out().await,
                _ if self.out.is_some() => self.serve_until(|s| s.out.is_none()).await,
                Stage::Proving | Stage::Probation => self.prove().await,
                Stage::Healthy => self.watch().await,
            };
            let done = match done {
                Err(Halt::Fault(finding)) => self.recover(*finding).await,
                // The trial that was cut short may be about to fail.
                Err(Halt::Changed) if self.turn == Turn::Own => self.restart().await,
                done => done,
            };
            if let Err(Halt::Stop) = done {
                return;
            }
        }
    }

    async fn recover(&mut self, finding: Finding) -> Result<(), Halt> {
        let Finding { fault, charge, from_outside } = finding;
        if self.engine.session.finished_any || self.started.elapsed() > LONGEST_BACK_OFF {
            (self.starter.back_off, self.kills) = (Duration::ZERO, 0);
        }
        self.kills += u32::from(from_outside);
        if (!from_outside || self.kills >= TOO_OFTEN) && !self.is_anothers_reset(&fault) {
            self.admit(&fault, charge);
        }
        // The status goes first, so that a coordinator does not send the answers back here.
        self.report_fault(&fault);
        self.engine.session.end_all(&End::Fault(fault));
        self.turn = Turn::Clients;
        self.chart.save();
        self.restart().await
    }

    fn report_fault(&mut self, fault: &Fault) {
        error!(model = self.chart.model, kind = ?fault.kind(), "{}: restarting", fault.detail);
        self.restarting = true;
        self.publish_with(|status| crate::report::add_fault(status, fault));
    }

    /// Tries for ever. Requests wait for an engine that a trial ended, and are refused otherwise.
    pub(crate) async fn restart(&mut self) -> Result<(), Halt> {
        self.trial_flags = None;
        if self.engine.process.end().await.is_none() {
            self.chart.conclude(Conclusion::Node {
                why: "its engine will not die".into(),
                action: REBOOT,
            });
        }
        for failures in 1.. {
            let (pause, starter) = (self.starter.next_back_off(), self.starter.clone());
            let flags = self.chart.rules().flags();
            let mut start = pin!(async move {
                sleep(pause).await;
                starter.start_again(flags).await
            });
            let started = loop {
                self.refuse_if_shut();
                let Inbox { orders, stopping } = &mut self.inbox;
                let order = tokio::select! {
                    started = &mut start => break started,
                    _ = stopping.wait_for(|&stopping| stopping) => return Err(Halt::Stop),
                    Some(order) = orders.recv() => order,
                };
                drop(self.take_order(order));
            };
            match started {
                Ok(engine) => {
                    self.engine = engine;
                    break;
                }
                Err(fault) if failures < TOO_OFTEN => {
                    // A kernel may fail as it is built.
                    self.chart.note(format!("the engine did not start: {}", fault.detail));
                    self.retreat();
                    self.report_fault(&fault);
                }
                Err(fault) => {
                    let why = format!("its engine does not start ({})", fault.detail);
                    self.chart.conclude(Conclusion::Node { why, action: REBOOT });
                    self.report_fault(&fault);
                }
            }
        }
        self.announce();
        Ok(())
    }

    fn announce(&mut self) {
        if self.config.allow_drills {
            self.send(&ToEngine::Drill(self.chart.drills.clone()));
        }
        let was_away = std::mem::take(&mut self.restarting);
        (self.started, self.resets_outlived) = (Instant::now(), self.berth.lanes.resets.count());
        let (load, ready) = (self.engine.session.report_load(), self.engine.session.ready.clone());
        let context = u32::try_from(ready.limits.capacity.context).unwrap_or(u32::MAX);
        self.publish_with(|status| {
            status.set_state(ModelState::Ready);
            (status.context, status.load) = (context, Some(load));
            status.device = Some(convert::device(&ready));
        });
        if was_away {
            info!(model = self.chart.model, context, plan = %ready.plan_hash, "loaded");
        }
    }

    pub(crate) fn refuse_if_shut(&mut self) {
        let Some(why) =
            self.out.as_deref().or(self.restarting.then_some("its engine is not running"))
        else {
            return;
        };
        self.waiting
            .drain(..)
            .for_each(|job| job.updates.send(Update::End(convert::not_ready(why))));
    }

    /// Requests that came as it was ending are refused, and so go elsewhere with no blame on the node.
    fn turn_away(&mut self) {
        self.inbox.orders.close();
        while let Ok(order) = self.inbox.orders.try_recv() {
            if let Order::Generate(job) = order {
                self.waiting.push_back(*job);
            }
        }
        self.out = Some("the model is being unloaded".into());
        self.refuse_if_shut();
    }

    /// Whether coordinators have been told that their latest orders are in force.
    pub(crate) fn has_acknowledged(&self) -> bool {
        let told = self.starter.report.read(|status| Some(status.health.as_ref()?.generation));
        told == Some(self.chart.journal.generation)
    }

    /// Works out again what follows from the chart, and tells coordinators.
    pub(crate) fn publish(&mut self) {
        self.publish_with(|_| ());
    }

    fn publish_with(&mut self, also: impl FnOnce(&mut ModelStatus)) {
        let (session, rules) = (&self.engine.session, self.chart.rules());
        (self.serving, self.out) = (rules.flags(), self.chart.why_out(&session.ready.device));
        let (in_force, plan_hash) =
            (session.runs(&self.serving), session.ready.plan_hash.to_string());
        let is_new_plan =
            in_force && self.starter.report.read(|status| status.plan_hash != plan_hash);
        let kernels = rules.kernels(&session.ready.device);
        if in_force {
            self.meter.follow(session.ready.plan_hash);
        }
        if is_new_plan {
            self.chart.forget_checks();
        }
        let mut health = self.chart.health(self.out.clone());
        health.cpu_fallback = self.cpu_fallback.clone();
        health.work = self.starter.report.read(|status| status.health.as_ref()?.work);
        health.build = session.ready.build.clone();
        self.starter.report.update(|status| {
            health.generation = status.health.as_ref().map_or(0, |before| before.generation);
            if in_force || status.plan_hash.is_empty() {
                (status.plan_hash, status.kernels) = (plan_hash, kernels);
            }
            if in_force {
                health.generation = self.chart.journal.generation;
            }
            self.meter.show(&mut status.kernels);
            status.health = Some(health);
            also(status);
        });
    }
}
