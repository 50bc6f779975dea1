//! The operator's side: what the admin routes take and return, a client for them, and text for
//! people.

mod client;
mod conversation;
mod credentials;
mod drill;
mod flag_file;
mod flags;
mod flags_text;
mod incidents;
mod joining;
mod keys;
mod models;
mod models_text;
mod nodes_text;
mod notice;
mod reports;
mod rollouts;
mod store;
mod table;
mod text;

pub use client::{Client, ClientError};
pub use conversation::{ChatSettings, Conversation, Piece};
pub use credentials::{Credentials, KeySource};
pub use drill::Drill;
pub use flag_file::{FlagFileError, flag_file_text, read_flag_file};
pub use flags::{Action, Amendment, AmendmentReport, Effect, FlagReport, FlagSite, RuleReport};
pub use flags_text::{amendment_text, flags_text, log_text};
pub use incidents::{incident_bundle, incident_text, incidents_table};
pub(crate) use joining::{CERTIFICATES_PATH, TOKEN_PATH};
pub use joining::{CertifiedNode, Invitation, certified_table};
pub(crate) use keys::KEYS_PATH;
pub use keys::{IssuedKey, KeyReport, NewKey, keys_table};
pub use lazaret_fleet::flags::{Author, Engine, Label, Selector};
pub use lazaret_fleet::rollout::{Limits, Proposal, RolloutId, RolloutState};
pub use lazaret_fleet::{DeviceClass, Hold, NodeName};
pub use models::{
    Addition, FleetModelReport, FleetModelState, PassedOverReport, PruneReport, PrunedModel,
    RemovalReport, ReplicaReport,
};
pub use models_text::{models_text, prune_text, removal_text};
pub use nodes_text::nodes_table;
pub use notice::ready_notice;
pub use reports::{
    DeviceReport, ExperimentReport, FaultReport, IncidentReport, IncidentSummary, KernelReport,
    MemoryReport, ModelReport, MomentReport, NodeReport, SensorsReport, WorkReport,
};
pub use rollouts::{RolloutReport, Steer, TrackReport, rollout_text, rollouts_table};
pub(crate) use store::{RECORDS_PATH, STORE_PATH};
pub use store::{StoreReport, store_text};
pub use text::{printable, printable_json, printable_lines};

pub(crate) const NODES_PATH: &str = "/admin/v1/nodes";
pub(crate) const MODELS_PATH: &str = "/admin/v1/models";
pub(crate) const INCIDENTS_PATH: &str = "/admin/v1/incidents";
pub(crate) const FLAGS_PATH: &str = "/admin/v1/flags";
pub(crate) const ROLLOUTS_PATH: &str = "/admin/v1/rollouts";
