//! A real back end behind narrower limits, with a record of the steps that it was given.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use lazaret_backend::{Backend, Device, Fault, Flags, Limits, Output, Plan, Step, Usage};

/// Engines take turns on one back end, since a Vulkan one is slow to open. Each also finds the
/// cache full of the last one's leavings.
pub type Shared = Arc<Mutex<Box<dyn Backend>>>;

pub struct Watched {
    pub inner: Shared,
    pub limits: Limits,
    pub steps: Arc<Mutex<Vec<Step>>>,
}

impl Watched {
    fn inner(&self) -> MutexGuard<'_, Box<dyn Backend>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backend for Watched {
    fn limits(&self) -> Limits {
        self.limits
    }

    fn submit(&mut self, step: &Step) -> Result<(), Fault> {
        self.steps.lock().unwrap().push(step.clone());
        self.inner().submit(step)
    }

    fn collect(&mut self, limit: Duration) -> Result<Vec<Output>, Fault> {
        self.inner().collect(limit)
    }

    fn set_flags(&mut self, flags: &Flags) -> Result<(), Fault> {
        self.inner().set_flags(flags)
    }

    fn take_usage(&mut self) -> BTreeMap<String, Usage> {
        self.inner().take_usage()
    }

    fn set_profiling(&mut self, on: bool) {
        self.inner().set_profiling(on);
    }

    fn device(&self) -> &Device {
        unreachable!("neither the engine nor the benchmark asks")
    }

    fn plan(&self) -> &Plan {
        unreachable!("neither the engine nor the benchmark asks")
    }
}
