//! The requests on one running engine, and the watch that is kept on it.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use lazaret_backend::{Fault, Flags, PlanHash};
use lazaret_check::canary::Answers;
use lazaret_check::qualify::Run;
use lazaret_engine::{Event, Load, Request, RequestId, StepTime};
use lazaret_proto::generate_reply::End;

use crate::answer::Update;
use crate::convert;
use crate::cost::Account;
use crate::job::{Job, Purpose};
use crate::messages::{Ready, ToEngine};
use crate::meter::Shape;

/// How often a busy engine's load is reported, and its silence counted.
pub(crate) const TICK: Duration = Duration::from_millis(250);

/// An engine that is waiting for its device reports a hang itself, and is given time to.
const GRACE: Duration = Duration::from_secs(1);

/// A new plan may have weights to repack.
const BINDING_GRACE: Duration = Duration::from_secs(600);

const STEPS_TIMED: usize = 128;
const LEAST_STEPS_TIMED: usize = 8;

/// More than any device runs at once. The rest of a queue had no part in a fault.
const LARGEST_BATCH: usize = 256;

/// A request of the node's own: a canary, or part of an experiment.
struct Probe {
    index: usize,
    request: Request,
}

pub(crate) struct Session {
    pub ready: Ready,
    /// Those that the engine was last given.
    pub flags: Flags,
    /// Those under which clients' pages in the prefix cache were written.
    pub cached_under: Flags,
    /// How many plans it has been told to bind, and how many it has bound.
    pub bindings: u64,
    bound: u64,
    pub steps: u64,
    /// Of the step whose events are being taken.
    step_took: Duration,
    /// The engine's ids are never used twice, so what it says of a request that has left is dropped.
    next_id: u64,
    jobs: BTreeMap<RequestId, Job>,
    probes: BTreeMap<RequestId, Probe>,
    /// All since the probes began.
    probe_answers: Answers,
    probe_steps: Vec<StepTime>,
    probe_dispatches: BTreeMap<String, u64>,
    /// While it traces: the dispatch that is running, and the one that ran before it.
    pub dispatching: Vec<String>,
    /// The tokens and the time of the latest steps that drew any.
    timed: VecDeque<(usize, Duration)>,
    load: Load,
    reported: Load,
    /// Counted in ticks and not by the clock, so that a pause of the node itself is no hang.
    silence: Duration,
    pub finished_any: bool,
}

impl Session {
    pub fn new(ready: Ready, flags: Flags) -> Self {
        let load = Load { available_pages: ready.limits.capacity.pages, ..Load::default() };
        Self {
            ready,
            cached_under: flags.clone(),
            flags,
            bindings: 0,
            bound: 0,
            steps: 0,
            step_took: Duration::ZERO,
            next_id: 0,
            jobs: BTreeMap::new(),
            probes: BTreeMap::new(),
            probe_answers: Vec::new(),
            probe_steps: Vec::new(),
            probe_dispatches: BTreeMap::new(),
            dispatching: Vec::new(),
            timed: VecDeque::new(),
            load,
            reported: load,
            silence: Duration::ZERO,
            finished_any: false,
        }
    }

    fn new_id(&mut self) -> RequestId {
        self.next_id += 1;
        RequestId(self.next_id)
    }

    pub fn start(&mut self, job: Job) -> ToEngine {
        let (id, request) = (self.new_id(), job.request.clone());
        job.updates.send(Update::Queued { plan_hash: self.ready.plan_hash.to_string() });
        self.jobs.insert(id, job);
        ToEngine::Add(id, request.into())
    }

    pub fn cancel(&mut self, job: RequestId) -> Option<ToEngine> {
        let (&id, _) = self.jobs.iter().find(|(_, running)| running.id == job)?;
        self.jobs.remove(&id);
        Some(ToEngine::Cancel(id))
    }

    /// Takes out the jobs that can go on later from where they are.
    pub fn suspend(&mut self) -> Vec<(Job, ToEngine)> {
        let ready = self.jobs.extract_if(.., |_, job| job.can_be_suspended());
        ready.map(|(id, job)| (job.suspended(), ToEngine::Cancel(id))).collect()
    }

    /// Keeps jobs from drawing tokens, or lets them again. Their prompts may go on.
    pub fn hold_jobs(&self, held: bool) -> Vec<ToEngine> {
        let hold =
            |(&id, job): (_, &Job)| ToEngine::Hold(id, held.then_some(job.request.prompt.len()));
        self.jobs.iter().map(hold).collect()
    }

    /// They start in one step, as far as they fit.
    pub fn start_probes(&mut self, requests: Vec<Request>) -> ToEngine {
        self.probe_answers = vec![Vec::new(); requests.len()];
        (self.probe_steps, self.probe_dispatches) = Default::default();
        self.timed.clear();
        let start = |(index, request): (usize, Request)| {
            let id = self.new_id();
            self.probes.insert(id, Probe { index, request: request.clone() });
            (id, request)
        };
        ToEngine::AddAll(requests.into_iter().enumerate().map(start).collect())
    }

    /// What the probes came to.
    pub fn take_run(&mut self) -> Run {
        Run {
            plan: self.ready.plan_hash,
            answers: std::mem::take(&mut self.probe_answers),
            steps: std::mem::take(&mut self.probe_steps),
            dispatches: std::mem::take(&mut self.probe_dispatches),
        }
    }

    pub fn drop_probes(&mut self) -> Vec<ToEngine> {
        std::mem::take(&mut self.probes).into_keys().map(ToEngine::Cancel).collect()
    }

    pub fn bind(&mut self, flags: Flags) -> ToEngine {
        self.cached_under = flags.clone();
        (self.flags, self.bindings) = (flags.clone(), self.bindings + 1);
        ToEngine::Bind(flags)
    }

    /// Clients' requests must not run until the flags are those of `cached_under` again.
    pub fn borrow(&mut self, flags: Flags) -> ToEngine {
        (self.flags, self.bindings) = (flags.clone(), self.bindings + 1);
        ToEngine::Borrow(flags)
    }

    pub fn take_dispatches(&mut self, counts: BTreeMap<String, u64>) {
        for (key, count) in counts.into_iter().filter(|_| !self.probes.is_empty()) {
            *self.probe_dispatches.entry(key).or_default() += count;
        }
    }

    pub fn take_dispatching(&mut self, key: Option<String>) {
        self.silence = Duration::ZERO;
        self.dispatching.truncate(usize::from(key.is_some()));
        self.dispatching.splice(..0, key);
    }

    /// `own` is what the node's own requests are for just now.
    pub fn account(&self, id: RequestId, own: Account) -> Account {
        match self.jobs.get(&id).map(|job| job.purpose) {
            Some(Purpose::Audit) => Account::Audits,
            None if self.probes.contains_key(&id) => own,
            _ => Account::Clients,
        }
    }

    pub fn take_plan(&mut self, plan_hash: PlanHash) {
        (self.ready.plan_hash, self.bound, self.silence) =
            (plan_hash, self.bound + 1, Duration::ZERO);
        self.timed.clear();
        self.probe_dispatches.clear();
        for job in self.jobs.values() {
            job.updates.send(Update::Queued { plan_hash: plan_hash.to_string() });
        }
    }

    pub fn take_progress(
        &mut self,
        events: Vec<(RequestId, Event)>,
        load: Load,
        step: Option<StepTime>,
    ) {
        (self.load, self.silence) = (load, Duration::ZERO);
        self.steps += u64::from(step.is_some());
        self.step_took = step.as_ref().map_or(Duration::ZERO, |step| step.took);
        let tokens = events.iter().filter(|(_, event)| matches!(event, Event::Token(_))).count();
        if let Some(took) = step.as_ref().map(|step| step.took).filter(|_| tokens > 0) {
            if self.timed.len() == STEPS_TIMED {
                self.timed.pop_front();
            }
            self.timed.push_back((tokens, took));
        }
        let has_a_probe =
            |step: &StepTime| step.spans.iter().any(|s| self.probes.contains_key(&s.0));
        self.probe_steps.extend(step.filter(has_a_probe));
        events.into_iter().for_each(|(id, event)| self.take_event(id, event));
    }

    /// Of the step that had these events, before they are taken. None if it read any prompt.
    pub fn shape_of(&self, events: &[(RequestId, Event)]) -> Option<Shape> {
        let (mut streams, mut depths) = (0, 0);
        for (id, _) in events.iter().filter(|(_, event)| matches!(event, Event::Token(_))) {
            let job = self.jobs.get(id).map(|job| &job.request);
            let request = job.or_else(|| Some(&self.probes.get(id)?.request))?;
            if request.generated.is_empty() {
                return None;
            }
            streams += 1;
            depths += request.prompt.len() + request.generated.len();
        }
        Some(Shape { streams, depth: depths.checked_div(streams)? })
    }

    pub fn take_event(&mut self, id: RequestId, event: Event) {
        let is_last = matches!(event, Event::Finished(_) | Event::Refused(_));
        if let Some(job) = self.jobs.get_mut(&id) {
            job.pass_on(event, self.step_took);
            if is_last {
                self.finished_any = true;
                self.jobs.remove(&id);
            }
        } else if is_last {
            self.probes.remove(&id);
        } else if let Some(probe) = self.probes.get_mut(&id) {
            match event {
                Event::Token(sampled) => {
                    probe.request.generated.push(sampled.token);
                    self.probe_answers[probe.index].push(sampled);
                }
                Event::Scores(scores) => self.probe_answers[probe.index].extend(scores),
                _ => {}
            }
        }
    }

    pub fn end_all(&mut self, end: &End) {
        let jobs = std::mem::take(&mut self.jobs).into_values();
        jobs.for_each(|job| job.updates.send(Update::End(end.clone())));
    }

    pub fn clients(&self) -> usize {
        self.jobs.len()
    }

    pub fn has_clients(&self) -> bool {
        !self.jobs.is_empty()
    }

    pub fn has_one_alone(&self) -> bool {
        self.jobs.values().next().is_some_and(|job| job.purpose == Purpose::Alone)
    }

    pub fn has_probes(&self) -> bool {
        !self.probes.is_empty()
    }

    pub fn probe_tokens(&self) -> usize {
        self.probe_answers.iter().map(Vec::len).sum()
    }

    pub fn runs(&self, flags: &Flags) -> bool {
        self.bound == self.bindings && self.flags == *flags
    }

    /// The ids of clients' requests, and every request as far as it has come, clients' first.
    pub fn batch(&self) -> (Vec<String>, Vec<Request>) {
        let jobs = || self.jobs.values().take(LARGEST_BATCH);
        let probes = self.probes.values().map(|probe| &probe.request);
        let requests = jobs().map(|job| &job.request).chain(probes).cloned().collect();
        (jobs().map(|job| job.request_id.clone()).collect(), requests)
    }

    /// The lower quartile of the latest steps of so few streams, which a busy host hardly moves.
    pub fn step_time(&self, most_streams: usize) -> Option<Duration> {
        let small = self.timed.iter().filter(|&&(tokens, _)| tokens <= most_streams);
        let mut times: Vec<_> = small.map(|&(_, took)| took).collect();
        times.sort();
        (times.len() >= LEAST_STEPS_TIMED).then(|| times[times.len() / 4])
    }

    /// An idle node sets no timer.
    pub fn needs_ticks(&self) -> bool {
        self.is_busy() || self.load != self.reported
    }

    /// The hangs found here are those that the engine cannot report: it is frozen, or stuck in a
    /// call that has no time limit.
    pub fn tick(&mut self) -> Result<(), Fault> {
        self.silence = if self.is_busy() { self.silence + TICK } else { Duration::ZERO };
        let grace = if self.bound == self.bindings { GRACE } else { BINDING_GRACE };
        match self.silence > self.ready.step_timeout.saturating_add(grace) {
            true => Err(Fault::Hang(self.ready.step_timeout)),
            false => Ok(()),
        }
    }

    pub fn report_load(&mut self) -> lazaret_proto::Load {
        self.reported = self.load;
        convert::load(self.load, &self.ready.limits)
    }

    /// A request that was cancelled still counts until the engine has said that it is gone.
    fn is_busy(&self) -> bool {
        let is_loaded = self.load.running + self.load.waiting > 0;
        self.has_clients() || self.has_probes() || self.bound != self.bindings || is_loaded
    }
}
