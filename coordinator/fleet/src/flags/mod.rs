//! Which kernels the fleet wants on or off, where, and why.
//!
//! The operator edits a [`Rulebook`], and each edit is logged as a [`Change`]. The [`Law`] sets the
//! book beside the blames and the rollouts under way, and rules on one kernel at one [`Site`].

mod book;
mod law;
mod log;
mod selector;
mod sighting;

pub use book::{Pardon, Rule, Rulebook, Setting};
pub use law::{Law, Rank, Ruling};
pub use log::{Author, Change, UndoError};
pub use selector::{Engine, Label, Selector, SelectorError, Site};
pub use sighting::{KernelState, LastIncident, Presence, Sighting};
