//! Models that are added to the fleet: their records, the loop that plans and tells the nodes, and
//! the operator's commands.

mod commands;
mod executor;
mod inspect;
mod records;
mod report;
mod wire;

pub(crate) use commands::ModelsError;
pub(crate) use executor::run_stowage;
pub(crate) use records::GENERATION;
pub(super) use records::{PREFIX, amend, read};
pub(super) use wire::mark_failed;
