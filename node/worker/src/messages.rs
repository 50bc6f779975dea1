//! What a node and its engine say to each other. Both are one build, so none of this is versioned.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use lazaret_backend::{Device, Flags, Limits, LoadError, PlanHash};
use lazaret_check::Drill;
use lazaret_check::qualify::{LEAST_CONTEXT, Setting};
use lazaret_engine::{EngineFault, Event, Load, Refusal, Request, RequestId, StepTime};
use lazaret_loader::{DeviceChoice, Gauge, Options, Sharing};
use lazaret_model::Card;
use serde::{Deserialize, Serialize};

use crate::Config;

/// The node's first message.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub path: PathBuf,
    pub options: Options,
    pub llama_server: Option<lazaret_llama_server::Options>,
    /// By default, what suits the device.
    pub step_timeout: Option<Duration>,
    pub allow_drills: bool,
    /// No device but a real GPU will do.
    pub needs_gpu: bool,
    /// It serves no client, and gives way to processes that do.
    pub background: bool,
    /// It loads nothing, and is answered by `Gauged`.
    pub only_gauge: bool,
}

impl Launch {
    pub fn new(model: &str, config: &Config) -> Self {
        Self {
            path: model.into(),
            options: config.options.clone(),
            llama_server: config.llama_server.clone(),
            step_timeout: config.step_timeout,
            allow_drills: config.allow_drills,
            needs_gpu: false,
            background: false,
            only_gauge: false,
        }
    }

    /// Has later engines take the same layers to the same devices, and so keep the plan's hash. A
    /// GPU that has fallen off the bus must not become the CPU, or a software device.
    pub fn settle_on(&mut self, ready: &Ready) {
        (self.options.device, self.options.sharing) = (ready.choice, ready.sharing);
        self.needs_gpu = ready.has_gpu;
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToEngine {
    Add(RequestId, Box<Request>),
    /// No step runs between one and the next.
    AddAll(Vec<(RequestId, Request)>),
    Cancel(RequestId),
    /// See [`lazaret_engine::Engine::hold`].
    Hold(RequestId, Option<usize>),
    /// Answered by `Bound`.
    Bind(Flags),
    /// The same, but the prefix cache may stay. See [`lazaret_engine::Engine::borrow_flags`].
    Borrow(Flags),
    /// Whether to run one dispatch at a time, each after a `Dispatching`.
    Trace(bool),
    /// All the drills in force.
    Drill(Vec<Drill>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromEngine {
    /// Sent while the device is still loading, so that coordinators can build the tokenizer.
    Read(Box<Contents>),
    Ready(Box<Ready>),
    /// One for each step, even with no events: it is also the sign of life. With it comes the
    /// step, if there was one to run.
    Progress(Vec<(RequestId, Event)>, Load, Option<StepTime>),
    /// The dispatch that is about to run, or none if the step has ended.
    Dispatching(Option<String>),
    /// Under the plan last bound, since the last such message. A few times a second, and before
    /// the `Progress` that leaves the engine empty.
    Dispatched(BTreeMap<String, u64>),
    Bound(PlanHash),
    Refused(RequestId, Refusal),
    /// One of the engine's own checks, and its state in words.
    Checked(String, String),
    Gauged(Result<Gauge, String>),
    /// Its last message, as is `Failed`.
    CannotLoad(LoadFailure),
    Failed(EngineFault),
    /// The same, from the llama-server lane.
    LaneFailed(lazaret_llama_server::Failure),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Contents {
    pub hash: String,
    pub card: Card,
    pub vocab: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ready {
    pub plan_hash: PlanHash,
    pub build: String,
    pub device: Device,
    pub choice: DeviceChoice,
    pub pci_address: Option<String>,
    /// With a number in place of `-ngl auto`.
    pub sharing: Sharing,
    /// Some of the model is on a real GPU.
    pub has_gpu: bool,
    /// All of it is.
    pub hardware: bool,
    /// Why `--device auto` or `-ngl auto` came to the CPU, if it did.
    pub cpu_fallback: Option<String>,
    pub limits: Limits,
    /// What it takes of the device that decodes.
    pub memory_bytes: u64,
    pub step_timeout: Duration,
}

impl Ready {
    /// What kernels can be qualified on here, or why none can.
    pub fn setting(&self, vocab: usize) -> Result<Setting, String> {
        match self.limits.capacity.context {
            context @ LEAST_CONTEXT.. => Ok(Setting {
                backend: self.device.backend,
                vocab,
                context,
                hardware: self.hardware,
            }),
            context => Err(format!(
                "a context of {context} tokens is too short to check kernels in: give --ctx-size \
                 {LEAST_CONTEXT} or more"
            )),
        }
    }
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub(crate) enum LoadFailure {
    #[error("{0}")]
    Files(String),
    #[error(transparent)]
    Device(#[from] LoadError),
    #[error(transparent)]
    Lane(#[from] lazaret_llama_server::Failure),
}
