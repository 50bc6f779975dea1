//! The fleet as it stands at one scrape, taken once so that all metrics agree.

use std::collections::BTreeMap;

use crate::nodes::Roster;
use crate::operator::{
    FleetModelReport, FleetModelState, IncidentSummary, ModelReport, NodeReport, RolloutReport,
};

#[derive(Default)]
pub(super) struct Survey {
    pub nodes: Vec<NodeReport>,
    pub models: Vec<FleetModelReport>,
    pub rollouts: Vec<RolloutReport>,
    pub is_leader: bool,
    pub has_store: bool,
    pub unplaced: usize,
    pub incidents: Incidents,
}

/// The archive drops its oldest, and a counter must not fall, so they are counted as they appear.
#[derive(Default)]
pub(super) struct Incidents {
    latest: BTreeMap<String, IncidentSummary>,
    /// By node, model and fault.
    pub faults: BTreeMap<[String; 3], u64>,
    pub verdicts: BTreeMap<String, u64>,
}

impl Survey {
    /// The incidents that there are by now count for nothing.
    pub fn new(roster: &Roster) -> Self {
        let mut survey = Self::default();
        survey.incidents.latest = by_id(roster.incidents());
        survey
    }

    pub fn renew(&mut self, roster: &Roster) {
        self.nodes = roster.reports();
        self.models = roster.models();
        self.models.retain(|model| model.state != FleetModelState::Removing);
        // The store's own metric shows why.
        let rollouts = roster.rollouts();
        self.has_store = rollouts.is_ok() && roster.ledger.trouble().is_none();
        self.rollouts = rollouts.unwrap_or_default();
        self.is_leader = roster.ledger.is_leader();
        self.unplaced = roster.unplaced();
        self.incidents.count(roster.incidents());
        self.incidents.faults.retain(|[node, ..], _| self.nodes.iter().any(|it| it.name == *node));
    }

    /// What a lost node last said of its load and its GPU is no longer so.
    pub fn linked(&self) -> impl Iterator<Item = &NodeReport> {
        self.nodes.iter().filter(|node| node.state != "lost")
    }

    pub fn replicas(&self) -> impl Iterator<Item = (&NodeReport, &ModelReport)> {
        self.linked().flat_map(|node| node.models.iter().map(move |model| (node, model)))
    }
}

impl Incidents {
    pub fn open(&self, node: &str, model: &str) -> usize {
        let is_open = |it: &&IncidentSummary| it.verdict.is_none();
        self.latest
            .values()
            .filter(is_open)
            .filter(|it| it.node == node && it.model == model)
            .count()
    }

    fn count(&mut self, now: Vec<IncidentSummary>) {
        for incident in &now {
            let known = self.latest.get(&incident.id);
            if known.is_none() {
                let key = [&incident.node, &incident.model, &incident.fault].map(String::clone);
                *self.faults.entry(key).or_default() += 1;
            }
            if let (None, Some(verdict)) =
                (known.and_then(|it| it.verdict.as_ref()), &incident.verdict)
            {
                *self.verdicts.entry(verdict.clone()).or_default() += 1;
            }
        }
        self.latest = by_id(now);
    }
}

fn by_id(incidents: Vec<IncidentSummary>) -> BTreeMap<String, IncidentSummary> {
    incidents.into_iter().map(|incident| (incident.id.clone(), incident)).collect()
}
