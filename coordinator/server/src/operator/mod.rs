//! The operator's side: what the admin routes return, a client for them, and tables for people.

mod client;
mod notice;
mod reports;
mod table;

pub use client::{Client, ClientError};
pub use notice::ready_notice;
pub use reports::{DeviceReport, FaultReport, KernelReport, ModelReport, NodeReport};
pub use table::nodes_table;

pub(crate) const NODES_PATH: &str = "/admin/v1/nodes";
