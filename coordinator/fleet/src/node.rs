//! What the fleet knows of one node: its link, the operator's hold, and each model's health.
//! The three are independent, and the state that is shown derives from them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::pace::PaceRecord;
use crate::prefix::Odometer;
use crate::stowage::FilesId;
use crate::{ContentHash, DeviceClass, Hold, Instance, NoPlace, Pace, PlanHash};

/// One model on one node, as the node reports it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replica {
    pub model: String,
    /// Empty until the node has read the files.
    pub content: ContentHash,
    /// Those that it was given. None if the node's command line names it.
    pub files: Option<FilesId>,
    pub state: ReplicaState,
    pub standing: Standing,
    pub has_open_incident: bool,
    pub plan: PlanHash,
    pub class: DeviceClass,
    pub is_on_cpu: bool,
    /// It promises no bits, scores no prompt and gives no embedding.
    pub is_llama_server: bool,
    /// Of the rules that it follows.
    pub generation: u64,
    pub context: u32,
    /// How many requests it can run at once.
    pub slots: u32,
    /// How many tokens its cache holds.
    pub kv_tokens: u64,
    pub pace: Option<Pace>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReplicaState {
    #[default]
    Loading,
    Ready,
    Restarting,
}

/// How far a node trusts one of its own replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Healthy,
    /// It has an open incident, and can serve on a safe plan.
    Suspect,
    /// It has no plan that it trusts.
    Out,
    Probation,
}

/// What the operator is shown, from the best to the worst. It is derived, never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeState {
    /// Linked, with no model ready.
    Joining,
    Healthy,
    Probation,
    /// Serving on a safe plan, because too many others are out for it to be spared.
    Suspect,
    Quarantined,
    Draining,
    Drained,
    Lost,
}

/// A replica, with what the fleet has decided and noted about it.
#[derive(Debug, Default)]
pub struct Berth {
    pub replica: Replica,
    /// It is a suspect that is sent no requests, so that it can experiment without a pause.
    pub(crate) is_held_out: bool,
    /// When it became a suspect, counted in events.
    pub(crate) suspect_since: u64,
    /// The replicas of its model that are in service, itself included.
    pub(crate) peers: u32,
    pub(crate) cache: Odometer,
    pub(crate) pace: PaceRecord,
}

#[derive(Debug, Default)]
pub struct Node {
    pub(crate) instance: Option<Instance>,
    /// Of its latest link.
    pub(crate) serial: u64,
    pub(crate) is_linked: bool,
    pub(crate) hold: Option<Hold>,
    pub(crate) berths: Vec<Berth>,
    pub(crate) tally: Arc<Tally>,
    /// Requests that other coordinators had on it at its last report.
    pub(crate) others: u32,
    /// When it was last chosen, counted in placements.
    pub(crate) last_turn: u64,
}

/// What a node's requests share with the fleet, and can reach without a lock.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// Requests that this coordinator has on the node, which is known at once and exactly.
    placed: AtomicU32,
    pub is_recalled: AtomicBool,
}

/// A request's share of a node's load, which ends when this is dropped.
#[derive(Debug)]
pub struct Slot(Arc<Tally>);

impl Node {
    /// With several models, that of the one that stands worst.
    pub fn state(&self) -> NodeState {
        match self.hold {
            _ if !self.is_linked => NodeState::Lost,
            Some(Hold::Quarantine) => NodeState::Quarantined,
            Some(Hold::Drain) if self.requests() > 0 => NodeState::Draining,
            Some(Hold::Drain) => NodeState::Drained,
            None => self.berths.iter().map(Berth::health).max().unwrap_or(NodeState::Joining),
        }
    }

    pub fn hold(&self) -> Option<Hold> {
        self.hold
    }

    pub fn berths(&self) -> &[Berth] {
        &self.berths
    }

    pub fn ready_models(&self) -> usize {
        let is_ready = |berth: &&Berth| berth.replica.state == ReplicaState::Ready;
        self.berths.iter().filter(is_ready).count()
    }

    /// The requests that this coordinator has on the node.
    pub fn placed(&self) -> u32 {
        self.tally.placed.load(Ordering::Relaxed)
    }

    pub(crate) fn requests(&self) -> u64 {
        u64::from(self.placed()) + u64::from(self.others)
    }

    /// Whether a replica counts among its model's nodes, whatever its health.
    pub(crate) fn is_in_service(&self, berth: &Berth) -> bool {
        self.is_linked && self.hold.is_none() && berth.replica.state != ReplicaState::Loading
    }

    /// Why a replica gets no ordinary request.
    pub(crate) fn obstacle(&self, berth: &Berth) -> Option<NoPlace> {
        let replica = &berth.replica;
        match berth.health() {
            _ if !self.is_in_service(berth) => Some(NoPlace::Away),
            // A safe plan or a verdict may bring it back at any moment.
            NodeState::Quarantined if replica.has_open_incident => Some(NoPlace::Restarting),
            NodeState::Quarantined => Some(NoPlace::Away),
            _ => (replica.state == ReplicaState::Restarting).then_some(NoPlace::Restarting),
        }
    }

    pub(crate) fn take_slot(&self) -> Slot {
        self.tally.placed.fetch_add(1, Ordering::Relaxed);
        Slot(self.tally.clone())
    }
}

impl Berth {
    pub fn health(&self) -> NodeState {
        match self.replica.standing {
            Standing::Out => NodeState::Quarantined,
            Standing::Suspect if self.is_held_out => NodeState::Quarantined,
            Standing::Suspect => NodeState::Suspect,
            Standing::Probation => NodeState::Probation,
            Standing::Healthy if self.replica.state == ReplicaState::Ready => NodeState::Healthy,
            Standing::Healthy => NodeState::Joining,
        }
    }
}

impl Slot {
    /// Whether the request should leave the node now, and go on elsewhere.
    pub fn is_recalled(&self) -> bool {
        self.0.is_recalled.load(Ordering::Relaxed)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.placed.fetch_sub(1, Ordering::Relaxed);
    }
}
