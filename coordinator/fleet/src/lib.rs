//! Which nodes there are, what they serve, and where a request should go.
//!
//! A [`Fleet`] is told what happened and asked what to do. It has no I/O, no clock and no
//! randomness (`clippy.toml` sees to that), and it depends on nothing else in the workspace.

mod catalogue;
mod ids;
mod node;
mod routing;
mod table;

pub use catalogue::Model;
pub use ids::{ContentHash, Instance, Link, NameError, NodeName, PlanHash};
pub use node::{Node, NodeState, Replica, ReplicaState, Slot};
pub use routing::{Demand, NoPlace, Placement};
pub use table::{Fleet, NameTaken};
