//! The node table, and the events that change it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::poison::Cases;
use crate::prefix::{Odometer, PrefixIndex};
use crate::rollout::{Rollout, Traffic};
use crate::stowage::Stowage;
use crate::{
    Berth, Blame, ContentHash, Instance, Laggard, Link, Node, NodeName, Replica, ReplicaState,
    Standing,
};

/// Lost nodes are kept to be shown, and so that their models are unavailable, not unknown.
const MOST_LOST_NODES: usize = 1024;
/// How long after a start the models of the last run count as known, with no node to serve them.
pub(crate) const TIME_TO_REJOIN: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Fleet {
    pub(crate) nodes: BTreeMap<NodeName, Node>,
    /// Which files each model's name stands for.
    pub(crate) meanings: BTreeMap<String, ContentHash>,
    /// Which model each alias leads to.
    pub(crate) bearings: BTreeMap<String, String>,
    pub(crate) stowage: Stowage,
    pub(crate) expected_models: BTreeSet<String>,
    /// Those that the leader knows, whose nodes this coordinator may never have met.
    pub(crate) stored_models: BTreeSet<String>,
    pub(crate) blames: Vec<Blame>,
    pub(crate) generation: u64,
    pub(crate) experiments: BTreeSet<(NodeName, String)>,
    pub(crate) traffic: Traffic,
    pub(crate) cases: Cases,
    pub(crate) prefixes: PrefixIndex,
    pub(crate) turns: u64,
    /// As of the last tick.
    pub(crate) now: Duration,
    events: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("another node named {0} is in the fleet: stop it, or choose another --name")]
pub struct NameTaken(pub NodeName);

impl Fleet {
    pub fn nodes(&self) -> impl Iterator<Item = (&NodeName, &Node)> {
        self.nodes.iter()
    }

    pub fn node(&self, name: &NodeName) -> Option<&Node> {
        self.nodes.get(name)
    }

    /// A node may replace its own link, since it can notice a break before the coordinator does.
    pub fn join(&mut self, name: NodeName, instance: Instance) -> Result<Link, NameTaken> {
        let node = self.nodes.entry(name.clone()).or_default();
        if node.is_linked && node.instance != Some(instance) {
            return Err(NameTaken(name));
        }
        self.events += 1;
        (node.instance, node.serial, node.is_linked) = (Some(instance), self.events, true);
        node.others = 0;
        // Its models stay known, but it gets no work until it has said how they stand.
        node.berths.iter_mut().for_each(|berth| berth.replica.state = ReplicaState::Loading);
        self.settle();
        Ok(Link { node: name, serial: self.events })
    }

    /// Takes a node's word for its replicas and for how many requests it has. False if the link
    /// has been replaced or lost.
    pub fn report(&mut self, link: &Link, replicas: Vec<Replica>, requests: u32) -> bool {
        self.events += 1;
        let event = self.events;
        let Some(node) = self.linked(link) else { return false };
        node.others = requests.saturating_sub(node.placed());
        let mut before = std::mem::take(&mut node.berths);
        let mut has_moved = before.len() != replicas.len();
        for replica in replicas {
            let same = before.iter().position(|berth| berth.replica.model == replica.model);
            let mut berth = same.map(|index| before.swap_remove(index)).unwrap_or_default();
            has_moved |= berth.follow(replica, event) || same.is_none();
            node.berths.push(berth);
        }
        if has_moved {
            self.settle();
        }
        true
    }

    /// False if the link had already been replaced or lost.
    pub fn lose(&mut self, link: &Link) -> bool {
        let Some(node) = self.linked(link) else { return false };
        node.is_linked = false;
        let lost = || self.nodes.iter().filter(|(_, node)| !node.is_linked && node.hold.is_none());
        if lost().count() > MOST_LOST_NODES
            && let Some(oldest) = lost().min_by_key(|(_, node)| node.serial).map(|(n, _)| n.clone())
        {
            self.nodes.remove(&oldest);
        }
        self.settle();
        true
    }

    /// Routes as these rollouts need from now on.
    pub fn follow_rollouts(&mut self, rollouts: &[Rollout]) {
        self.traffic = Traffic::for_rollouts(rollouts);
    }

    /// Tells the fleet how long it has been running, about once a second. Gives the replicas that
    /// should be told that they are slow.
    pub fn tick(&mut self, now: Duration) -> Vec<Laggard> {
        self.now = now;
        if self.has_waited_for_nodes() {
            self.expected_models.clear();
        }
        self.cases.expire(now);
        self.compare_paces()
    }

    /// Whether a node of the last run that has not joined by now can be called lost.
    pub fn has_waited_for_nodes(&self) -> bool {
        self.now >= TIME_TO_REJOIN
    }

    pub(crate) fn berths(&self) -> impl Iterator<Item = (&NodeName, &Node, &Berth)> {
        (self.nodes.iter())
            .flat_map(|(name, node)| node.berths.iter().map(move |berth| (name, node, berth)))
    }

    pub(crate) fn settle(&mut self) {
        self.settle_meanings();
        self.settle_cap();
    }

    fn linked(&mut self, link: &Link) -> Option<&mut Node> {
        self.nodes.get_mut(&link.node).filter(|node| node.is_linked && node.serial == link.serial)
    }
}

impl Berth {
    /// True if the change bears on other replicas.
    fn follow(&mut self, new: Replica, event: u64) -> bool {
        let old = std::mem::replace(&mut self.replica, new);
        if self.replica.plan != old.plan {
            self.pace = Default::default();
        }
        self.note_pace();
        let new = &self.replica;
        if new.standing == Standing::Suspect && old.standing != Standing::Suspect {
            self.suspect_since = event;
        }
        if new.plan != old.plan || new.state != old.state {
            self.cache = Odometer { epoch: event, tokens_written: 0 };
        }
        (&new.content, &new.files, new.state, new.standing)
            != (&old.content, &old.files, old.state, old.standing)
    }
}
