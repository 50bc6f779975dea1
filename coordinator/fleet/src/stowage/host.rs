//! What one coordinator sees of a node.

use std::collections::{BTreeMap, BTreeSet};

use super::{Bytes, FilesId, Listing};
use crate::{Hold, NodeName};

/// A node that has not reported to a coordinator which has just started is not among them.
pub type Hosts = BTreeMap<NodeName, Host>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    /// If not, the rest is what it last said.
    pub is_linked: bool,
    pub hold: Option<Hold>,
    pub labels: BTreeMap<String, String>,
    /// It listens on the coordinator's machine only, so no other machine can copy from it.
    pub is_on_loopback: bool,
    /// False for a version from before models could be given to nodes.
    pub takes_models: bool,
    /// None until it has measured its device.
    pub room: Option<Room>,
    /// How far it has come with each of its orders, by the model's name.
    pub holdings: BTreeMap<String, Holding>,
    /// The models that it is loading or serving, by name.
    pub tenants: BTreeMap<String, Tenant>,
    /// What it has fetched at any time and not pruned.
    pub stored: BTreeSet<FilesId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub is_gpu: bool,
    /// Less each holding's `memory`.
    pub memory_free: Bytes,
    pub disk_free: Bytes,
    /// Why it can load no further model.
    pub closed: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub files: FilesId,
    pub stage: Stage,
    pub has_files: bool,
    pub done: Bytes,
    /// What the node has set aside for it.
    pub memory: Bytes,
    /// The latest. It stays while the node tries again.
    pub setback: Option<Setback>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Waiting,
    Verifying,
    Downloading,
    Copying,
    Loading,
    Held,
    Failed,
    Unloading,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setback {
    pub kind: SetbackKind,
    pub detail: String,
}

/// Where the trouble lies, which decides whether another node would do better.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetbackKind {
    Peer,
    Hub,
    /// Its disk, its memory or its engine.
    Own,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tenant {
    /// None for a model that is named on the node's command line.
    pub files: Option<FilesId>,
    /// Empty until the files have been read.
    pub content: String,
    pub condition: Condition,
    /// It has requests, or its engine is restarting and they may be waiting for it.
    pub is_busy: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Loading,
    Serving,
    Quarantined,
}

impl Host {
    pub fn is_in_service(&self) -> bool {
        self.is_linked && self.hold.is_none()
    }

    /// One of an earlier model of that name does not count.
    pub fn holding(&self, name: &str, listing: &Listing) -> Option<&Holding> {
        self.holdings.get(name).filter(|holding| holding.files == listing.files.id)
    }

    /// Its replica of exactly this model, however it came there.
    pub fn replica(&self, name: &str, listing: &Listing) -> Option<&Tenant> {
        self.tenants.get(name).filter(|tenant| match &tenant.files {
            Some(files) => *files == listing.files.id,
            None => listing.content.as_ref() == Some(&tenant.content),
        })
    }

    /// The model of that name on its command line, whichever files it is.
    pub fn fixture(&self, name: &str) -> Option<&Tenant> {
        self.tenants.get(name).filter(|tenant| tenant.files.is_none())
    }

    pub fn condition(&self, name: &str, listing: &Listing) -> Option<Condition> {
        self.replica(name, listing).map(|tenant| tenant.condition)
    }

    pub fn serves(&self, name: &str, listing: &Listing) -> bool {
        self.is_in_service() && self.condition(name, listing) == Some(Condition::Serving)
    }

    /// Whether the files can be copied from it now. A node that is held gives them too.
    pub fn offers(&self, name: &str, listing: &Listing) -> bool {
        self.is_linked && self.holding(name, listing).is_some_and(|holding| holding.has_files)
    }

    pub fn can_reach(&self, peer: &Self) -> bool {
        self.is_on_loopback || !peer.is_on_loopback
    }

    pub fn setback(&self, name: &str, listing: &Listing) -> Option<SetbackKind> {
        Some(self.holding(name, listing)?.setback.as_ref()?.kind)
    }

    /// Whether it has had a setback that no peer is to blame for.
    pub fn has_failed(&self, name: &str, listing: &Listing) -> bool {
        self.setback(name, listing).is_some_and(|kind| kind != SetbackKind::Peer)
    }

    /// The first label that the model asks for and it does not have.
    pub fn lacks<'a>(&self, listing: &'a Listing) -> Option<(&'a String, &'a String)> {
        listing.labels.iter().find(|(key, value)| self.labels.get(*key) != Some(value))
    }
}
