//! The coordinator's side of the fleet: who has joined, and running requests on them, in tokens.

mod attempt;
mod cards;
mod membership;
mod relay;
mod report;
mod roster;

pub(crate) use membership::Membership;
pub use relay::Patience;
pub(crate) use relay::{Job, Relay, RelayError};
pub(crate) use roster::Roster;
