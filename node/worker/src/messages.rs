//! What a node and its engine say to each other. Both are one build, so none of this is versioned.

use std::path::PathBuf;
use std::time::Duration;

use lazaret_backend::{Device, Limits, LoadError, PlanHash};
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
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToEngine {
    Add(RequestId, Request),
    Cancel(RequestId),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromEngine {
    /// Sent while the device is still loading, so that coordinators can build the tokenizer.
    Read(Box<Contents>),
    Ready(Box<Ready>),
    /// One for each step, even with no events: it is also the sign of life.
    Progress(Vec<(RequestId, Event)>, Load),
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
    pub device: Device,
    pub choice: DeviceChoice,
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
