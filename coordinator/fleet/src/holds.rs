//! What the operator does to a node by hand. It stays with the name until it is released.

use std::sync::atomic::Ordering;

use serde::{Deserialize, Serialize};

use crate::{Fleet, Node, NodeName};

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
    /// `None` releases the node.
    pub fn set_hold(&mut self, name: &NodeName, hold: Option<Hold>) -> Result<(), HoldError> {
        self.nodes.get_mut(name).ok_or_else(|| HoldError::Unknown(name.clone()))?.set_hold(hold);
        self.settle();
        Ok(())
    }

    /// Drops a lost node, its hold, and its verdicts' part in any rule.
    pub fn forget(&mut self, name: &NodeName) -> Result<(), HoldError> {
        if self.nodes.get(name).is_some_and(|node| node.is_linked) {
            return Err(HoldError::Linked(name.clone()));
        }
        let has_voted = self.blames.iter().any(|blame| blame.votes.contains_key(name));
        if self.nodes.remove(name).is_none() && !has_voted {
            return Err(HoldError::Unknown(name.clone()));
        }
        self.amend_blames(|blame| drop(blame.votes.remove(name)));
        Ok(())
    }
}

impl Node {
    pub(crate) fn set_hold(&mut self, hold: Option<Hold>) {
        self.hold = hold;
        self.tally.is_recalled.store(hold == Some(Hold::Quarantine), Ordering::Relaxed);
    }
}
