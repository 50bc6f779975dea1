//! What a coordinator sees of one model on one node, as far as flags and rollouts care.

use std::collections::BTreeMap;

use super::Site;
use crate::PlanHash;

#[derive(Clone, Debug)]
pub struct Sighting {
    pub site: Site,
    pub presence: Presence,
    pub plan: PlanHash,
    /// Of the rules that it follows.
    pub generation: u64,
    pub kernels: BTreeMap<String, KernelState>,
    pub last_incident: Option<LastIncident>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Healthy,
    /// Linked, but loading, restarting or not trusted.
    Unwell,
    /// By the operator.
    Held,
    Lost,
    /// Held and lost: it was most likely stopped on purpose.
    Retired,
}

impl Presence {
    pub fn is_linked(self) -> bool {
        !matches!(self, Self::Lost | Self::Retired)
    }
}

/// In the node's own words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KernelState {
    pub on: bool,
    pub reason: String,
    pub pinned: bool,
    /// The incidents for which the node itself has turned it off, pardoned or not.
    pub blamed_in: Vec<String>,
    pub dispatches: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastIncident {
    pub id: String,
    /// By the node's clock, so it is compared only with that node's other incidents.
    pub opened_unix_millis: u64,
    pub fault: String,
    /// The one that its verdict blames.
    pub kernel: Option<String>,
}
