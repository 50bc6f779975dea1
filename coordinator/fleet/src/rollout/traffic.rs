//! What rollouts ask of routing.

use std::collections::{BTreeMap, BTreeSet};

use super::{Rollout, Stage};
use crate::NodeName;

#[derive(Debug, Default)]
pub(crate) struct Traffic {
    examined: BTreeSet<NodeName>,
    /// By model.
    cohorts: BTreeMap<String, Cohort>,
}

/// The nodes that have a change which the rest have not.
#[derive(Debug, Default)]
struct Cohort {
    /// The model's requests, on any node.
    placed: u64,
    /// What `placed` came to with each node's latest.
    latest: BTreeMap<NodeName, Option<u64>>,
}

impl Traffic {
    pub fn for_rollouts(rollouts: &[Rollout]) -> Self {
        let mut traffic = Self::default();
        for track in rollouts.iter().flat_map(|it| &it.tracks).filter(|track| track.is_live()) {
            traffic.examined.extend(track.exam.iter().map(|exam| exam.node.clone()));
            if track.stage != Stage::All && !track.is_paused {
                let cohort = traffic.cohorts.entry(track.model.clone()).or_default();
                cohort.latest.extend(track.cohort.keys().map(|node| (node.clone(), None)));
            }
        }
        traffic
    }

    /// Whether a node should get only the requests that others have no slot for.
    pub fn spares(&self, node: &NodeName) -> bool {
        self.examined.contains(node)
    }

    /// Whether a node of a cohort is short of its share. The change has emptied its cache, so it
    /// would otherwise lose its requests to the rest, and its stage would prove nothing.
    pub fn owes(&self, node: &NodeName, model: &str, peers: u32) -> bool {
        let Some(Cohort { placed, latest }) = self.cohorts.get(model) else { return false };
        latest.get(node).is_some_and(|at| at.is_none_or(|at| placed - at + 1 >= peers.into()))
    }

    pub fn count(&mut self, node: &NodeName, model: &str) {
        if let Some(Cohort { placed, latest }) = self.cohorts.get_mut(model) {
            *placed += 1;
            latest.entry(node.clone()).and_modify(|at| *at = Some(*placed));
        }
    }
}
