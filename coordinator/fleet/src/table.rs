//! The node table, and the events that change it.

use std::collections::BTreeMap;

use crate::{ContentHash, Instance, Link, Node, NodeName, Replica, ReplicaState};

/// Lost nodes are kept to be shown, and so that their models are unavailable, not unknown.
const MOST_LOST_NODES: usize = 1024;

#[derive(Debug, Default)]
pub struct Fleet {
    pub(crate) nodes: BTreeMap<NodeName, Node>,
    /// Which files each model's name stands for.
    pub(crate) meanings: BTreeMap<String, ContentHash>,
    pub(crate) turns: u64,
    links: u64,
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
        if self.nodes.get(&name).is_some_and(|node| node.is_linked && node.instance != instance) {
            return Err(NameTaken(name));
        }
        self.links += 1;
        let serial = self.links;
        let (mut replicas, placed) =
            self.nodes.remove(&name).map(|old| (old.replicas, old.placed)).unwrap_or_default();
        // Its models stay known, but it gets no work until it has said how they stand.
        replicas.iter_mut().for_each(|replica| replica.state = ReplicaState::Loading);
        let node =
            Node { instance, serial, is_linked: true, replicas, placed, others: 0, last_turn: 0 };
        self.nodes.insert(name.clone(), node);
        self.settle_meanings();
        Ok(Link { node: name, serial })
    }

    /// Takes a node's word for its replicas and for how many requests it has. False if the link
    /// has been replaced or lost.
    pub fn report(&mut self, link: &Link, replicas: Vec<Replica>, requests: u32) -> bool {
        let Some(node) = self.linked(link) else { return false };
        node.others = requests.saturating_sub(node.placed());
        if node.replicas != replicas {
            node.replicas = replicas;
            self.settle_meanings();
        }
        true
    }

    /// False if the link had already been replaced or lost.
    pub fn lose(&mut self, link: &Link) -> bool {
        let Some(node) = self.linked(link) else { return false };
        node.is_linked = false;
        let lost = || self.nodes.iter().filter(|(_, node)| !node.is_linked);
        if lost().count() > MOST_LOST_NODES
            && let Some(oldest) = lost().min_by_key(|(_, node)| node.serial).map(|(n, _)| n.clone())
        {
            self.nodes.remove(&oldest);
        }
        self.settle_meanings();
        true
    }

    fn linked(&mut self, link: &Link) -> Option<&mut Node> {
        self.nodes.get_mut(&link.node).filter(|node| node.is_linked && node.serial == link.serial)
    }
}
