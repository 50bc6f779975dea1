//! What can be learnt of a model on a device with no cluster: its plan and its speed. The tests
//! here hold the back ends to the same-bits contract and to outside judges.
//!
//! Depends on the engine and the back end contract, and on no device.

mod bench;
mod plan_report;

pub use bench::{Bench, BenchError, Case, KernelProfile, Measurement, TABLE_HEADING, Test};
pub use plan_report::{Operation, PlanReport};
