//! Which model each name stands for. Two different files under one name are never mixed: the name
//! stays with the first for as long as any linked node has it.

use std::collections::BTreeMap;

use crate::{ContentHash, Fleet, Node, Replica, ReplicaState};

/// A model that is being served, or will be as soon as an engine has restarted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Model {
    pub content: ContentHash,
    /// The largest among its nodes.
    pub context: u32,
}

impl Fleet {
    pub fn model(&self, name: &str) -> Option<Model> {
        let content = self.meanings.get(name)?;
        let replicas = self.loaded().filter(|r| r.model == name && r.content == *content);
        Some(Model { content: content.clone(), context: replicas.map(|r| r.context).max()? })
    }

    pub fn models(&self) -> impl Iterator<Item = (&str, Model)> {
        self.meanings.keys().filter_map(|name| Some((name.as_str(), self.model(name)?)))
    }

    /// Whether any node has a model of this name, even one that is loading, lost or yet to rejoin.
    pub fn knows(&self, name: &str) -> bool {
        self.expected_models.contains(name)
            || self.stored_models.contains(name)
            || self.replicas().any(|(_, replica)| replica.model == name)
    }

    /// Whether any node has these files, even one that is loading or lost.
    pub fn holds(&self, content: &ContentHash) -> bool {
        self.replicas().any(|(_, replica)| replica.content == *content)
    }

    /// Whether a request for some model could be placed now.
    pub fn is_ready(&self) -> bool {
        self.berths().any(|(_, node, berth)| {
            let Replica { model, content, .. } = &berth.replica;
            node.obstacle(berth).is_none() && !self.is_shadowed(model, content)
        })
    }

    /// Whether these files get no requests because their name stands for others.
    pub fn is_shadowed(&self, name: &str, content: &ContentHash) -> bool {
        self.meanings.get(name).is_some_and(|meant| meant != content)
    }

    pub(crate) fn settle_meanings(&mut self) {
        let mut meanings = BTreeMap::new();
        for replica in self.loaded() {
            let keeps_name = self.meanings.get(&replica.model) == Some(&replica.content);
            if keeps_name || !meanings.contains_key(&replica.model) {
                meanings.insert(replica.model.clone(), replica.content.clone());
            }
        }
        self.meanings = meanings;
    }

    pub(crate) fn replicas(&self) -> impl Iterator<Item = (&Node, &Replica)> {
        self.berths().map(|(_, node, berth)| (node, &berth.replica))
    }

    fn loaded(&self) -> impl Iterator<Item = &Replica> {
        self.replicas()
            .filter(|(node, replica)| node.is_linked && replica.state != ReplicaState::Loading)
            .map(|(_, replica)| replica)
    }
}
