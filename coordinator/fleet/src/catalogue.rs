//! Which model each name stands for. Two different files under one name are never mixed: a name
//! that was added to the fleet stays with the files that it was added with, and any other stays
//! with the first for as long as any linked node has it.

use std::collections::BTreeMap;

use crate::stowage::{Alias, Stowage};
use crate::{ContentHash, Fleet, Node, Replica, ReplicaState};

/// A model that is being served, or will be as soon as an engine has restarted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Model {
    /// Its own, by which nodes know it, even if it was looked up by an alias.
    pub name: String,
    pub content: ContentHash,
    /// The largest among its nodes.
    pub context: u32,
}

impl Fleet {
    /// The model that an alias leads to now, served or not. Any other name stands for itself.
    pub fn resolve<'a>(&'a self, name: &'a str) -> &'a str {
        self.bearings.get(name).map_or(name, String::as_str)
    }

    pub fn model(&self, name: &str) -> Option<Model> {
        let name = self.resolve(name);
        let content = self.meanings.get(name)?;
        let replicas = self.loaded().filter(|r| r.model == name && r.content == *content);
        let context = replicas.map(|r| r.context).max()?;
        Some(Model { name: name.into(), content: content.clone(), context })
    }

    /// Every name that a client can use, in order, aliases included.
    pub fn models(&self) -> impl Iterator<Item = (&str, Model)> {
        let names = self.meanings.keys().chain(self.bearings.keys());
        let named = names.filter_map(|name| Some((name.as_str(), self.model(name)?)));
        named.collect::<BTreeMap<_, _>>().into_iter()
    }

    /// Whether any node has a model of this name, even one that is loading, lost or yet to rejoin.
    pub fn knows(&self, name: &str) -> bool {
        self.expected_models.contains(name)
            || self.stored_models.contains(name)
            || self.stowage.live(name).is_some()
            || self.stowage.aliases.contains_key(name)
            || self.replicas().any(|(_, it)| it.model == name && self.may_bear_its_name(it))
    }

    /// Whether any node has these files, even one that is loading or lost.
    pub fn holds(&self, content: &ContentHash) -> bool {
        self.replicas().any(|(_, replica)| replica.content == *content)
    }

    /// Whether a request for some model could be placed now.
    pub fn is_ready(&self) -> bool {
        self.berths().any(|(_, node, berth)| {
            let Replica { model, content, .. } = &berth.replica;
            node.obstacle(berth).is_none() && self.meanings.get(model) == Some(content)
        })
    }

    /// Whether these files get no requests because their name stands for others.
    pub fn is_shadowed(&self, name: &str, content: &ContentHash) -> bool {
        match (self.meanings.get(name), self.stowage.live(name)) {
            (Some(meant), _) => meant != content,
            (None, Some(listing)) => listing.content.as_deref() != Some(&*content.0),
            (None, None) => false,
        }
    }

    pub fn stowage(&self) -> &Stowage {
        &self.stowage
    }

    /// Gives names their meanings by this record from now on.
    pub fn follow_stowage(&mut self, stowage: Stowage) {
        self.stowage = stowage;
        self.settle();
    }

    pub(crate) fn settle_meanings(&mut self) {
        let mut meanings = BTreeMap::new();
        for replica in self.loaded().filter(|replica| self.may_bear_its_name(replica)) {
            let keeps_name = self.meanings.get(&replica.model) == Some(&replica.content);
            if keeps_name || !meanings.contains_key(&replica.model) {
                meanings.insert(replica.model.clone(), replica.content.clone());
            }
        }
        self.meanings = meanings;
        let aliases = self.stowage.aliases.iter();
        let bearings =
            aliases.filter_map(|(name, it)| Some((name.clone(), self.bearing(name, it)?)));
        self.bearings = bearings.collect();
    }

    pub(crate) fn replicas(&self) -> impl Iterator<Item = (&Node, &Replica)> {
        self.berths().map(|(_, node, berth)| (node, &berth.replica))
    }

    /// The leader may see that a model is ready a moment before this coordinator does, so an alias
    /// stays where it was until its new model is served here.
    fn bearing(&self, name: &String, Alias { model, next }: &Alias) -> Option<String> {
        // Before its first move, it may be the name of a model on nodes' command lines.
        let until_then = model.is_none().then_some([Some(name), next.as_ref()]);
        let choices =
            [model.as_ref(), self.bearings.get(name).filter(|it| Some(*it) != next.as_ref())];
        let mut choices = choices.into_iter().chain(until_then.into_iter().flatten()).flatten();
        choices.find(|it| self.meanings.contains_key(*it)).or(model.as_ref()).cloned()
    }

    fn may_bear_its_name(&self, replica: &Replica) -> bool {
        match (self.stowage.live(&replica.model), &replica.files) {
            (Some(listing), Some(files)) => listing.files.id == *files,
            (Some(listing), None) => listing.content.as_deref() == Some(&*replica.content.0),
            // It has been removed, unless this coordinator has come up with an empty store.
            (None, Some(_)) => self.stowage.generation == 0,
            (None, None) => true,
        }
    }

    fn loaded(&self) -> impl Iterator<Item = &Replica> {
        self.replicas()
            .filter(|(node, replica)| node.is_linked && replica.state != ReplicaState::Loading)
            .map(|(_, replica)| replica)
    }
}
