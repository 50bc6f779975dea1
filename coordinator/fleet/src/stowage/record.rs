//! What is stored.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Files;
use crate::NodeName;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stowage {
    /// Grows with every change. At zero, no model has ever been added.
    pub generation: u64,
    pub models: BTreeMap<String, Listing>,
    pub aliases: BTreeMap<String, Alias>,
}

/// A model that was added to the fleet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// They never change, which is what keeps two files from sharing the name.
    pub files: Files,
    /// Their content hash, once a node has read them. By it, a model that is named on a node's
    /// command line is known to be the same.
    pub content: Option<String>,
    pub replicas: u32,
    /// A node must have them all.
    pub labels: BTreeMap<String, String>,
    pub context: u32,
    /// Grows when the model is added again, which has nodes retry what failed.
    pub attempt: u32,
    /// It gets no new requests, and stays on its nodes until its answers end.
    pub is_removed: bool,
    pub posts: BTreeMap<NodeName, Post>,
    /// Nodes that were found to have the files, and offer them whether they have a post or not.
    pub keepers: BTreeSet<NodeName>,
    /// The one node that may download them.
    pub fetcher: Option<NodeName>,
}

/// One replica's place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Post {
    pub kv_tokens: u64,
    /// The node's command line names the model, so the node is not told to load or unload it.
    pub is_fixed: bool,
    /// Another node has taken its place. It serves on, if it can, until enough others do.
    pub is_relieved: bool,
}

/// A second name, which can be moved from one model to another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    pub model: Option<String>,
    /// Where it will point once that model is ready.
    pub next: Option<String>,
}

impl Stowage {
    /// Unless it has been removed.
    pub fn live(&self, name: &str) -> Option<&Listing> {
        self.models.get(name).filter(|listing| !listing.is_removed)
    }

    /// Stops counting on a node that will not come back.
    pub fn forget(&mut self, node: &NodeName) {
        for listing in self.models.values_mut() {
            listing.posts.remove(node);
            listing.keepers.remove(node);
            listing.fetcher.take_if(|fetcher| fetcher == node);
        }
    }
}

impl Listing {
    /// The nodes whose posts count towards `replicas`.
    pub fn standing(&self) -> impl Iterator<Item = &NodeName> {
        self.posts.iter().filter(|(_, post)| !post.is_relieved).map(|(node, _)| node)
    }

    /// Every node that is told of it, some of them twice.
    pub fn parties(&self) -> impl Iterator<Item = &NodeName> {
        self.posts.keys().chain(&self.keepers)
    }
}
