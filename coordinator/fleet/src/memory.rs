//! What a fleet keeps across a restart. Nodes keep their own health, and say it when they rejoin.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Blame, Fleet, Hold, NodeName};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub holds: BTreeMap<NodeName, Hold>,
    pub blames: Vec<Blame>,
    /// Grows whenever the rules change.
    pub generation: u64,
    pub models: BTreeSet<String>,
}

impl Fleet {
    /// A node that has a hold is lost until it rejoins.
    pub fn restore(memory: Memory) -> Self {
        let mut fleet = Self::default();
        for (name, hold) in memory.holds {
            fleet.nodes.entry(name).or_default().set_hold(Some(hold));
        }
        (fleet.blames, fleet.generation) = (memory.blames, memory.generation);
        fleet.expected_models = memory.models;
        fleet
    }

    pub fn memory(&self) -> Memory {
        let held = self.nodes().filter_map(|(name, node)| Some((name.clone(), node.hold?)));
        let models: BTreeSet<_> = self
            .replicas()
            .map(|(_, replica)| &replica.model)
            .chain(&self.expected_models)
            .collect();
        Memory {
            holds: held.collect(),
            blames: self.blames.clone(),
            generation: self.generation,
            models: models.into_iter().cloned().collect(),
        }
    }
}
