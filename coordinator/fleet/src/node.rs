//! What the fleet knows of one node.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{ContentHash, Instance, PlanHash};

/// One model on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    pub model: String,
    /// Empty until the node has read the files.
    pub content: ContentHash,
    pub state: ReplicaState,
    pub plan: PlanHash,
    pub context: u32,
    /// How many requests it can run at once.
    pub slots: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaState {
    Loading,
    Ready,
    Restarting,
}

/// What the operator is shown. It is derived, never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    /// Linked, with no model ready.
    Joining,
    Healthy,
    Lost,
}

#[derive(Debug)]
pub struct Node {
    pub(crate) instance: Instance,
    /// Of its latest link.
    pub(crate) serial: u64,
    pub(crate) is_linked: bool,
    pub(crate) replicas: Vec<Replica>,
    /// Requests that this coordinator has on it, which is known at once and exactly.
    pub(crate) placed: Arc<AtomicU32>,
    /// Requests that other coordinators had on it at its last report.
    pub(crate) others: u32,
    /// When it was last chosen, counted in placements.
    pub(crate) last_turn: u64,
}

/// A request's share of a node's load, which ends when this is dropped.
#[derive(Debug)]
pub struct Slot(Arc<AtomicU32>);

impl Node {
    pub fn state(&self) -> NodeState {
        if !self.is_linked {
            NodeState::Lost
        } else if self.ready_models() > 0 {
            NodeState::Healthy
        } else {
            NodeState::Joining
        }
    }

    pub fn ready_models(&self) -> usize {
        self.replicas.iter().filter(|replica| replica.state == ReplicaState::Ready).count()
    }

    /// The requests that this coordinator has on the node.
    pub fn placed(&self) -> u32 {
        self.placed.load(Ordering::Relaxed)
    }

    pub(crate) fn take_slot(&self) -> Slot {
        self.placed.fetch_add(1, Ordering::Relaxed);
        Slot(self.placed.clone())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
