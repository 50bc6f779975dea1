//! The fleet's flags: their records, the operator's changes to them, and the orders that follow.

mod amend;
mod names;
mod orders;
mod report;
mod sightings;
mod statutes;

use lazaret_fleet::flags::{SelectorError, UndoError};
use lazaret_fleet::rollout::{RolloutId, RolloutState, StartError};
use lazaret_store::StoreError;
pub(super) use names::{check_author, check_subject};
pub(super) use statutes::{ENDED, LOG, Statutes, ended_rollouts};

#[derive(Debug, thiserror::Error)]
pub(crate) enum FlagsError {
    #[error(transparent)]
    Kernel(#[from] lazaret_registry::FlagError),
    #[error(transparent)]
    Selector(#[from] SelectorError),
    #[error("{0}")]
    Invalid(String),
    #[error("there is no rule for {kernel} on {scope}: `lazaret flags` lists the rules")]
    NoRule { kernel: String, scope: String },
    #[error(transparent)]
    Undo(#[from] UndoError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("there is no rollout {0}: `lazaret rollout status` lists them")]
    NoRollout(String),
    #[error("rollout {id} is {state}, so there is nothing to {verb}")]
    WrongState { id: RolloutId, state: RolloutState, verb: &'static str },
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub(super) fn unix_millis() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
