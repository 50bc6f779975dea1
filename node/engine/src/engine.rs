//! The scheduler, joined to a back end.

use std::collections::BTreeMap;
use std::time::Duration;

use lazaret_backend::{Backend, Fault, Flags, Output, Usage};
use serde::{Deserialize, Serialize};

use crate::{Event, Load, Refusal, Request, RequestId, Scheduler, Settings};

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
}

impl Engine {
    pub fn new(backend: Box<dyn Backend>, vocab: usize, settings: Settings) -> Self {
        let scheduler = Scheduler::new(backend.limits(), vocab, settings.queue);
        Self { backend, scheduler, step_timeout: settings.step_timeout }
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
    /// work while the caller deals with the events. False if there was nothing to run.
    pub fn advance(&mut self) -> Result<bool, EngineFault> {
        while let Some(step) = self.scheduler.next_step() {
            self.backend.submit(&step)?;
        }
        self.collect()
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

    /// Binds a new plan, drops the prefix cache and replays running requests under the new plan.
    pub fn set_flags(&mut self, flags: &Flags) -> Result<(), EngineFault> {
        while self.collect()? {}
        self.backend.set_flags(flags)?;
        self.scheduler.forget_cache();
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
        self.scheduler.complete(outputs);
        Ok(true)
    }
}
