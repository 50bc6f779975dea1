//! What the operator does to a node by hand. It stays with the name until it is released.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use crate::{Fleet, Memory, Node, NodeName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// Its running answers finish there.
    Drain,
    /// Its running answers move to other nodes.
    Quarantine,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HoldError {
    #[error("no node is named {0}: `lazaret nodes` lists them")]
    Unknown(NodeName),
    #[error("{0} is in the fleet: stop it before you forget it")]
    Linked(NodeName),
}

impl Fleet {
    /// Whether a node may be forgotten: it is lost, or only its verdicts are left.
    pub fn may_forget(&self, name: &NodeName) -> Result<(), HoldError> {
        match self.nodes.get(name) {
            Some(node) if node.is_linked => Err(HoldError::Linked(name.clone())),
            None if !self.blames.iter().any(|blame| blame.votes.contains_key(name)) => {
                Err(HoldError::Unknown(name.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Stops listing a node, unless it has come back or is held again.
    pub fn forget(&mut self, name: &NodeName) {
        if self.nodes.get(name).is_some_and(|node| !node.is_linked && node.hold.is_none()) {
            self.nodes.remove(name);
        }
    }
}

impl Memory {
    /// Drops a node's hold, and its verdicts' part in any rule.
    pub fn forget(&mut self, name: &NodeName) {
        self.holds.remove(name);
        self.blames.iter_mut().for_each(|blame| drop(blame.votes.remove(name)));
        self.settle_rules();
    }
}

impl Node {
    pub(crate) fn set_hold(&mut self, hold: Option<Hold>) {
        self.hold = hold;
        self.tally.is_recalled.store(hold == Some(Hold::Quarantine), Ordering::Relaxed);
    }
}
