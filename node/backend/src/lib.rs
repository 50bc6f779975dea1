//! The contract between the engine and a device: the [`Backend`] trait, the [`Step`] that it runs
//! and the [`Plan`] that it runs it by. No scheduling and no device are in here.

mod crossing;
mod embedding;
mod fault;
mod fit;
mod fusion;
mod plan;
mod sampling;
mod step;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use crossing::{LayerPage, Paged, Sequel};
pub use embedding::Embedder;
pub use fault::{Fault, LoadError};
pub use fit::{Capacity, KvRequest, Memory};
pub use lazaret_registry::{BackendKind, Feature, FlagError, Flags, Stage, Variant};
pub use plan::{Binding, Plan, PlanHash};
pub use sampling::{Adjustment, Draw, MAX_TOP_LOGPROBS, Mask, Sampled, Sampling};
use serde::{Deserialize, Serialize};
pub use step::{Input, Output, PAGE_TOKENS, PageId, Role, Slot, Span, Step, TokenId, Want};

/// A model loaded on a device.
///
/// Same bits: under one plan, what a row computes depends on its role, its position and the tokens
/// up to it. It never depends on the other rows of the step, on where spans begin and end, on
/// which pages or slot it has, or on the number of threads.
pub trait Backend: Send {
    fn device(&self) -> &Device;

    fn limits(&self) -> Limits;

    fn plan(&self) -> &Plan;

    /// Binds a new plan, with no reload. No step may be in flight, and the cache is then stale.
    fn set_flags(&mut self, flags: &Flags) -> Result<(), Fault>;

    /// Does now whatever would otherwise make the first step of each shape slow.
    fn warm_up(&mut self) -> Result<(), Fault> {
        Ok(())
    }

    /// Queues a step. Steps run in order, and [`Limits::steps_in_flight`] may be uncollected.
    fn submit(&mut self, step: &Step) -> Result<(), Fault>;

    /// Waits at most `limit` for the oldest step, and gives one output for each of its spans.
    fn collect(&mut self, limit: Duration) -> Result<Vec<Output>, Fault>;

    /// What each kernel has done since the last call. Times are there only while profiling is on.
    fn take_usage(&mut self) -> BTreeMap<String, Usage>;

    /// Times every kernel from now on, which slows steps. No step may be in flight.
    fn set_profiling(&mut self, on: bool);

    /// While there is a witness, a device that queues its work is given one dispatch at a time, so
    /// that a fault can be put down to one. It is far slower. No step may be in flight.
    fn set_witness(&mut self, _witness: Option<Witness>) {}

    /// Submits one step and collects it. No other may be in flight.
    fn run(&mut self, step: &Step, limit: Duration) -> Result<Vec<Output>, Fault> {
        self.submit(step)?;
        self.collect(limit)
    }
}

/// Is told each dispatch's key in [`Usage`] before it runs, and `None` when the step has ended.
pub type Witness = Arc<dyn Fn(Option<&str>) + Send + Sync>;

/// The device that a back end runs on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub backend: BackendKind,
    /// As `--device` names it: `cpu` or `vulkan:0`.
    pub id: String,
    /// For people: `NVIDIA H100 80GB HBM3`.
    pub name: String,
    /// Devices of one class compute the same bits: a GPU's vendor, device id and driver version,
    /// or a CPU's instruction set.
    pub class: String,
    pub features: Vec<Feature>,
    /// Any of the kernels' constants that can alter a bit.
    pub constants: String,
}

impl Device {
    /// The same GPU, with so many bytes of the weights that it reads in the host's memory.
    pub fn with_host_weights(mut self, bytes: usize) -> Self {
        if bytes > 0 {
            self.name += &format!(", with {:.1} MB of weights in host memory", bytes as f64 / 1e6);
            self.constants += &format!(" {bytes} bytes on the host");
        }
        self
    }

    /// What keeps `variant` from running anywhere on this device, if anything does.
    pub fn lacks(&self, variant: &Variant) -> Option<Feature> {
        let runs_on_cpu = self.features.contains(&Feature::Cpu)
            && BackendKind::Cpu.variant(variant.name).is_some();
        variant.needs.iter().copied().find(|need| !runs_on_cpu && !self.features.contains(need))
    }
}

/// What one step, and the cache, can hold. None of it alters a bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub capacity: Capacity,
    pub prompt_rows: usize,
    pub generated_rows: usize,
    /// Spans in a step, and rows in a step that want any output.
    pub outputs: usize,
    pub slots: usize,
    pub steps_in_flight: usize,
}

impl Limits {
    pub fn rows(&self, role: Role) -> usize {
        match role {
            Role::Prompt => self.prompt_rows,
            Role::Generated => self.generated_rows,
        }
    }
}

/// The work of one kernel. Its key is the variant's name, followed, where a variant has several
/// parts or shapes, by a space and a label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub dispatches: u64,
    pub seconds: f64,
    /// The weights and cache that it had to read.
    pub bytes: u64,
}
