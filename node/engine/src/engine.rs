//! The scheduler, joined to a back end.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use lazaret_backend::{Backend, Fault, Flags, Output, Role, Usage, Witness};
use lazaret_grammar::{Compiler, Guides, Tokenizer};
use serde::{Deserialize, Serialize};

use crate::{Event, Load, Refusal, Request, RequestId, Scheduler, Settings, StepTime};

/// How long an engine with nothing to run waits for a mask before it lets its caller have a turn.
const NAP: Duration = Duration::from_millis(2);

/// Why an engine stopped. It is not to be used afterwards: its cache may hold anything.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum EngineFault {
    #[error(transparent)]
    Backend(#[from] Fault),
    #[error("a step gave logits that are NaN or infinite")]
    NotFinite(RequestId),
}

pub struct Engine {
    backend: Box<dyn Backend>,
    scheduler: Scheduler,
    step_timeout: Duration,
    guides: Guides<RequestId>,
    /// Until then, the next step waits for the masks that the last one's tokens called for.
    masks_due: Option<Instant>,
    clock: Box<dyn Fn() -> Duration + Send>,
    /// When each step in flight was submitted, with its role and its spans' positions.
    submitted: VecDeque<(Duration, Role, Vec<Range<usize>>)>,
    /// When the last was collected.
    collected: Duration,
    last_step: Option<StepTime>,
}

impl Engine {
    pub fn new(backend: Box<dyn Backend>, vocab: usize, settings: Settings) -> Self {
        let began = Instant::now();
        Self {
            scheduler: Scheduler::new(backend.limits(), vocab, settings),
            backend,
            step_timeout: settings.step_timeout,
            guides: Guides::new(Tokenizer::default()),
            masks_due: None,
            clock: Box::new(move || began.elapsed()),
            submitted: VecDeque::new(),
            collected: Duration::ZERO,
            last_step: None,
        }
    }

    /// Without one, every grammar is refused. It is not read until the first comes.
    pub fn with_tokenizer(self, tokenizer: impl Into<Compiler>) -> Self {
        Self { guides: Guides::new(tokenizer), ..self }
    }

    /// Times steps by another clock than the system's.
    pub fn with_clock(self, clock: impl Fn() -> Duration + Send + 'static) -> Self {
        Self { clock: Box::new(clock), ..self }
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn add(&mut self, id: RequestId, request: Request) -> Result<(), Refusal> {
        self.scheduler.add(id, request)
    }

    /// See [`Scheduler::cancel`].
    pub fn cancel(&mut self, id: RequestId) {
        self.scheduler.cancel(id);
    }

    /// See [`Scheduler::hold`].
    pub fn hold(&mut self, id: RequestId, position: Option<usize>) {
        self.scheduler.hold(id, position);
    }

    pub fn load(&self) -> Load {
        self.scheduler.load()
    }

    /// Queues as many steps as the back end takes, then waits for the oldest, so the device has
    /// work while the caller deals with the events. False if there was nothing to run, and no mask
    /// to wait for.
    pub fn advance(&mut self) -> Result<bool, EngineFault> {
        self.start_tasks();
        self.take_masks();
        while let Some(step) = self.scheduler.next_step() {
            let positions = step.spans.iter().map(|span| span.start..span.end()).collect();
            self.submitted.push_back(((self.clock)(), step.role, positions));
            self.backend.submit(&step)?;
        }
        if self.collect()? {
            return Ok(true);
        }
        let waits = self.guides.is_busy();
        if let Some((id, mask)) = self.guides.next(NAP) {
            self.scheduler.set_mask(id, mask);
        }
        Ok(waits)
    }

    /// Advances until nothing is left that can run.
    pub fn run_until_idle(&mut self) -> Result<(), EngineFault> {
        while self.advance()? {}
        Ok(())
    }

    /// What has happened since the last call, in order.
    pub fn take_events(&mut self) -> Vec<(RequestId, Event)> {
        self.scheduler.take_events()
    }

    /// The step that was last collected, once.
    pub fn take_step(&mut self) -> Option<StepTime> {
        self.last_step.take()
    }

    /// Binds a new plan, drops the prefix cache and replays running requests under the new plan.
    pub fn set_flags(&mut self, flags: &Flags) -> Result<(), EngineFault> {
        while self.collect()? {}
        self.backend.set_flags(flags)?;
        self.scheduler.forget_cache();
        Ok(())
    }

    /// Binds a new plan and keeps the prefix cache, unless a request is running. The caller sees
    /// to it that no salt is used under two plans where the bits matter.
    pub fn borrow_flags(&mut self, flags: &Flags) -> Result<(), EngineFault> {
        while self.collect()? {}
        match self.load().running {
            0 => Ok(self.backend.set_flags(flags)?),
            _ => self.set_flags(flags),
        }
    }

    /// How often each kernel has been dispatched since the last call.
    pub fn take_dispatches(&mut self) -> BTreeMap<String, u64> {
        self.backend.take_usage().into_iter().map(|(label, it)| (label, it.dispatches)).collect()
    }

    /// See [`Backend::set_witness`].
    pub fn set_witness(&mut self, witness: Option<Witness>) -> Result<(), EngineFault> {
        while self.collect()? {}
        self.backend.set_witness(witness);
        Ok(())
    }

    /// Runs until idle with every kernel timed, and says what each did.
    pub fn profile(&mut self) -> Result<BTreeMap<String, Usage>, EngineFault> {
        while self.collect()? {}
        self.backend.set_profiling(true);
        self.backend.take_usage();
        self.run_until_idle()?;
        let usage = self.backend.take_usage();
        self.backend.set_profiling(false);
        Ok(usage)
    }

    fn collect(&mut self) -> Result<bool, EngineFault> {
        let Some(ids) = self.scheduler.oldest_in_flight() else { return Ok(false) };
        let outputs = self.backend.collect(self.step_timeout)?;
        if let Some((&id, _)) = ids.iter().zip(&outputs).find(|(_, o)| **o == Output::NotFinite) {
            return Err(EngineFault::NotFinite(id));
        }
        let Some((submitted, role, positions)) = self.submitted.pop_front() else {
            return Ok(false);
        };
        let began = submitted.max(std::mem::replace(&mut self.collected, (self.clock)()));
        let took = self.collected.saturating_sub(began);
        let spans = ids.iter().copied().zip(positions).collect();
        self.last_step = Some(StepTime { role, spans, took });
        self.scheduler.complete(outputs, took);
        if self.start_tasks() {
            self.masks_due = Some(Instant::now() + self.scheduler.patience());
        }
        Ok(true)
    }

    /// False if there were none.
    fn start_tasks(&mut self) -> bool {
        let tasks = self.scheduler.take_tasks();
        let any = !tasks.is_empty();
        tasks.into_iter().for_each(|(id, task)| self.guides.start(id, task));
        any
    }

    fn take_masks(&mut self) {
        let due = self.masks_due.take();
        loop {
            let left = due.filter(|_| self.guides.is_masking()).map(|due| due - Instant::now());
            let Some((id, mask)) = self.guides.next(left.unwrap_or_default()) else { return };
            self.scheduler.set_mask(id, mask);
        }
    }
}
