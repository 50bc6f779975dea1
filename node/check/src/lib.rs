//! What can be learnt of a model on a device with no cluster: its plan, its speed, whether a
//! kernel is fit to be turned on, whether it answers rightly and what is to blame if not. Drills
//! give those checks faults to find. The tests here hold the back ends to the same-bits contract
//! and to outside judges.
//!
//! Depends on the engine and the back end contract, and on no device.

mod bench;
pub mod blame;
pub mod canary;
mod drill;
mod plan_report;
pub mod qualify;
mod test_clock;

pub use bench::{Bench, BenchError, Case, KernelProfile, Measurement, TABLE_HEADING, Test};
pub use drill::{Drill, Drilled, Mischief};
pub use plan_report::{Footprint, Operation, PlanReport, Portion};
pub use test_clock::TestClock;
