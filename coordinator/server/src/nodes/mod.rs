//! The coordinator's side of the fleet: who has joined, running requests on them, in tokens, and
//! keeping watch over them.

mod archive;
mod attempt;
mod audit;
mod cards;
mod commands;
mod flags;
mod keeper;
mod member;
mod membership;
pub(crate) mod records;
mod refusals;
mod relay;
mod report;
mod rollouts;
mod roster;
mod rounds;
mod search;
mod stowage;

pub(crate) use commands::CommandError;
pub(crate) use flags::FlagsError;
pub(crate) use keeper::keep_records;
pub(crate) use membership::Membership;
pub(crate) use relay::{Job, Relay, RelayError};
pub(crate) use rollouts::run_rollouts;
pub(crate) use roster::Roster;
pub(crate) use rounds::make_rounds;
pub use search::Patience;
pub(crate) use stowage::{ModelsError, run_stowage};
