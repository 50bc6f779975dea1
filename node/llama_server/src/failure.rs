//! Why a lane has stopped.

use serde::{Deserialize, Serialize};

/// Once a server has had a request, `detail` holds nothing of its output but a known mark.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[error("{detail}")]
pub struct Failure {
    pub cause: Cause,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    DeviceLost,
    Nan,
    Hang,
    Crash,
    /// By a signal that no kernel raises.
    Killed,
    NoDevice,
    /// The program, the model or the options will not do.
    Unusable,
}

impl Cause {
    pub fn with(self, detail: impl ToString) -> Failure {
        Failure { cause: self, detail: detail.to_string() }
    }
}
