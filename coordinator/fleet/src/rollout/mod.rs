//! Changes one flag in stages: qualify, then one node, a quarter of them, and all.
//!
//! A [`Rollout`] is a record, with a [`Track`] for each model and device class. [`Rollout::plan`]
//! moves it by what is seen of the nodes and by the [`Evidence`] gathered since a stage began, and
//! [`Track::work`] says what to gather next. Evidence can be gathered again, so any coordinator can
//! go on from the record alone.
//!
//! A live track's rule is not in the rulebook: it follows from the record, for the nodes that the
//! track has reached. So a track that fails leaves the earlier rules as they were.

mod ending;
mod evidence;
pub mod gates;
mod planner;
mod record;
pub mod speed;
mod stage;
mod start;
mod traffic;

pub use evidence::{Evidence, Sample, Shape, StepTimes, Trial, Work};
pub use planner::World;
pub use record::{
    Exam, Gate, LeftOut, Limits, Moment, Outcome, Rollout, RolloutId, RolloutState, Stage, Track,
};
pub use start::{Proposal, StartError};
pub(crate) use traffic::Traffic;
