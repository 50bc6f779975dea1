//! Which nodes there are, what they serve, how far each is trusted, and where a request should go.
//!
//! A node finds its own faults and reaches its own verdicts. What takes a view of the whole fleet
//! is here: who may be held out, rules for a class, requests that kill engines, audits and pace,
//! the [`flags`] that the operator sets or has a [`rollout`] change, and the [`stowage`] of models.
//!
//! A [`Fleet`] is told what happened and asked what to do. It has no I/O, no clock and no
//! randomness (`clippy.toml` sees to that), and it depends on nothing else in the workspace.

pub mod audit;
mod blame;
mod cap;
mod catalogue;
pub mod flags;
mod holds;
mod ids;
mod limiter;
mod memory;
mod node;
mod pace;
mod poison;
mod prefix;
pub mod rollout;
mod routing;
pub mod stowage;
mod table;

pub use blame::{Blame, Closing, Verdict, Vote};
pub use catalogue::Model;
pub use holds::{Hold, HoldError};
pub use ids::{ContentHash, DeviceClass, Instance, Link, NameError, NodeName, PlanHash};
pub use limiter::{Exceeded, Limiter, Quota};
pub use memory::Memory;
pub use node::{Berth, Node, NodeState, Replica, ReplicaState, Slot, Standing};
pub use pace::{Laggard, Pace};
pub use poison::{BAN_TIME, Caught, Fingerprint, Identity};
pub use prefix::Prefix;
pub use routing::{Demand, NoPlace, Placement};
pub use table::{Fleet, NameTaken};
