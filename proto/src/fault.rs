//! What faults are called in incidents, metrics and traces.

use crate::FaultKind;

impl FaultKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::DeviceLost => "device-lost",
            Self::Hang => "hang",
            Self::Crash => "crash",
            Self::Nan => "nan",
            Self::OutOfMemory => "out-of-memory",
            Self::Kernel => "kernel",
            Self::WrongAnswer => "wrong-answer",
            Self::Slow => "slow",
            Self::Unspecified => "unknown",
        }
    }
}
