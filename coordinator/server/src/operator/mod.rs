//! The operator's side: what the admin routes take and return, a client for them, and text for
//! people.

mod client;
mod drill;
mod incidents;
mod notice;
mod reports;
mod table;

pub use client::{Client, ClientError};
pub use drill::Drill;
pub use incidents::{incident_bundle, incident_text, incidents_table};
pub use lazaret_fleet::{Hold, NodeName};
pub use notice::ready_notice;
pub use reports::{
    DeviceReport, ExperimentReport, FaultReport, IncidentReport, IncidentSummary, KernelReport,
    ModelReport, MomentReport, NodeReport,
};
pub use table::nodes_table;

pub(crate) const NODES_PATH: &str = "/admin/v1/nodes";
pub(crate) const INCIDENTS_PATH: &str = "/admin/v1/incidents";
