//! What a node and its engine say to each other. Both are one build, so none of this is versioned.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use lazaret_backend::{Device, Flags, Limits, LoadError, PlanHash};
use lazaret_check::Drill;
use lazaret_engine::{EngineFault, Event, Load, Refusal, Request, RequestId};
use lazaret_loader::{DeviceChoice, Options};
use lazaret_model::Card;
use serde::{Deserialize, Serialize};

/// The node's first message.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub path: PathBuf,
    pub options: Options,
    /// By default, what suits the device.
    pub step_timeout: Option<Duration>,
    pub allow_drills: bool,
    /// No device but a real GPU will do.
    pub needs_gpu: bool,
    /// It serves no client, and gives way to processes that do.
    pub background: bool,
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
    /// All the drills in force.
    Drill(Vec<Drill>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromEngine {
    /// Sent while the device is still loading, so that coordinators can build the tokenizer.
    Read(Box<Contents>),
    Ready(Box<Ready>),
    /// One for each step, even with no events: it is also the sign of life. With it comes the
    /// time that the step took, if there was one to run.
    Progress(Vec<(RequestId, Event)>, Load, Option<Duration>),
    /// Under the plan last bound, since the last such message. A few times a second at most.
    Dispatched(BTreeMap<String, u64>),
    Bound(PlanHash),
    Refused(RequestId, Refusal),
    /// Its last message, as is `Failed`.
    CannotLoad(LoadFailure),
    Failed(EngineFault),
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
    /// A real GPU.
    pub hardware: bool,
    /// Why `--device auto` came to the CPU, if it did.
    pub cpu_fallback: Option<String>,
    pub limits: Limits,
    pub step_timeout: Duration,
}

#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub(crate) enum LoadFailure {
    #[error("{0}")]
    Files(String),
    #[error(transparent)]
    Device(#[from] LoadError),
}
