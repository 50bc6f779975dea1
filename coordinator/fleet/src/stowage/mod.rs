//! Which models the fleet is to serve, and which nodes hold them.
//!
//! The operator's wishes and the posts that meet them are one record, the [`Stowage`]. The operator
//! amends the wishes at any coordinator. The leader's [`Planner`] moves the posts, given what it
//! sees of each [`Host`] and the time. Every coordinator then derives the same [`Order`]s from the
//! record, so a restart changes nothing on a node.

mod amend;
mod clocks;
mod fetching;
mod files;
mod host;
mod orders;
mod planner;
mod record;
mod survey;

pub use amend::{AmendError, Found, Removal, Wish, check_name};
pub use files::{Bytes, File, Files, FilesId, Footprint, HubPlace, Need};
pub use host::{Condition, Holding, Host, Hosts, Room, Setback, SetbackKind, Stage, Tenant};
pub use orders::Order;
pub use planner::Planner;
pub use record::{Alias, Listing, Post, Stowage};
pub use survey::{PassedOver, Survey};
