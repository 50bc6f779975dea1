//! What goes wrong on a device, typed where it happens.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A failure while running. After any but [`Fault::BadStep`], the back end is not to be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum Fault {
    #[error("the device was lost: {0}")]
    DeviceLost(String),
    #[error("a step made no progress in {0:?}")]
    Hang(Duration),
    #[error("out of memory: {0}")]
    OutOfMemory(String),
    #[error("a kernel could not be built: {0}")]
    Kernel(String),
    /// The caller's mistake, not the device's.
    #[error("the back end was given a step that it cannot run: {0}")]
    BadStep(String),
}

/// Why a model could not be put on a device.
#[derive(Clone, Debug, PartialEq, thiserror::Error, Serialize, Deserialize)]
pub enum LoadError {
    #[error("{0}")]
    NoDevice(String),
    #[error(
        "the model does not fit on {device}: with a context of {context} tokens it needs {needed} \
         bytes ({:.1} GB) and {free} ({:.1} GB) are free: choose a smaller quantisation or \
         --ctx-size, or another --device, or share it between a GPU and the CPU with -ngl auto",
        *needed as f64 / 1e9, *free as f64 / 1e9
    )]
    DoesNotFit { device: String, context: usize, needed: u64, free: u64 },
    #[error("{0}")]
    Unsupported(String),
    #[error(transparent)]
    Fault(#[from] Fault),
}
