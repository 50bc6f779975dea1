//! What a fleet keeps across a restart, and what coordinators share. It is changed in the store,
//! and each fleet then adopts it. Nodes keep their own health, and say it when they rejoin.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Blame, Fleet, Hold, NodeName};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub holds: BTreeMap<NodeName, Hold>,
    pub blames: Vec<Blame>,
    /// Grows whenever the rules change.
    pub generation: u64,
    /// Those that nodes' command lines name.
    pub models: BTreeSet<String>,
    /// The suspects that the leader holds out for experiments, each with its model.
    pub experiments: BTreeSet<(NodeName, String)>,
}

impl Fleet {
    pub fn restore(memory: Memory) -> Self {
        let mut fleet = Self::default();
        fleet.expected_models = memory.models.clone();
        fleet.adopt(memory);
        fleet
    }

    /// A node that has a hold is lost until it joins.
    pub fn adopt(&mut self, memory: Memory) {
        for name in memory.holds.keys() {
            self.nodes.entry(name.clone()).or_default();
        }
        for (name, node) in &mut self.nodes {
            node.set_hold(memory.holds.get(name).copied());
        }
        (self.blames, self.generation) = (memory.blames, memory.generation);
        (self.stored_models, self.experiments) = (memory.models, memory.experiments);
        self.settle();
    }

    /// What it has adopted, with the models and the experiments as it sees them now.
    pub fn memory(&self) -> Memory {
        let held = self.nodes().filter_map(|(name, node)| Some((name.clone(), node.hold?)));
        let models: BTreeSet<_> = self
            .replicas()
            .filter(|(_, replica)| replica.files.is_none())
            .map(|(_, replica)| &replica.model)
            .chain(&self.expected_models)
            .collect();
        let held_out = self.berths().filter(|(_, _, berth)| berth.is_held_out);
        let experiments = held_out.map(|(name, _, it)| (name.clone(), it.replica.model.clone()));
        Memory {
            holds: held.collect(),
            blames: self.blames.clone(),
            generation: self.generation,
            models: models.into_iter().cloned().collect(),
            experiments: experiments.collect(),
        }
    }
}
