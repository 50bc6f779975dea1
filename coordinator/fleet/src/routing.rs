//! Chooses a node for a request.

use crate::{ContentHash, Fleet, Node, NodeName, PlanHash, Replica, ReplicaState, Slot};

/// What a request needs of a node.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    pub model: &'a str,
    /// The files whose tokenizer made its tokens. It keeps to them even if the name moves.
    pub content: &'a ContentHash,
    /// The prompt and the answer so far. The context must hold at least one more.
    pub tokens: u32,
    /// The plan that began the answer, under which it would go on with the same bits.
    pub plan: Option<&'a PlanHash>,
    /// Nodes that have just failed or refused it.
    pub passed_over: &'a [NodeName],
}

#[derive(Debug)]
pub struct Placement {
    pub node: NodeName,
    pub plan: PlanHash,
    pub context: u32,
    pub slot: Slot,
}

/// Why a request has no node, from the least hopeful to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoPlace {
    /// No node has the model with a context that is large enough.
    Nowhere,
    /// Those that would do are lost, or are loading the model.
    Away,
    Restarting,
    /// One is ready, but it was passed over.
    PassedOver,
}

impl Fleet {
    /// Prefers the same plan, then the least load for its size, then the longest without work.
    pub fn place(&mut self, demand: Demand<'_>) -> Result<Placement, NoPlace> {
        let mut why_not = NoPlace::Nowhere;
        let candidates = self.nodes.iter_mut().filter_map(|(name, node)| {
            let replica = node.replicas.iter().position(|replica| demand.suits(replica))?;
            match obstacle(name, node, &node.replicas[replica], &demand) {
                Some(obstacle) => why_not = why_not.max(obstacle),
                None => return Some((name, node, replica)),
            }
            None
        });
        let best = candidates.min_by_key(|(_, node, replica)| {
            let replica = &node.replicas[*replica];
            (demand.plan != Some(&replica.plan), fullness(node, replica), node.last_turn)
        });
        let (name, node, replica) = best.ok_or(why_not)?;
        self.turns += 1;
        node.last_turn = self.turns;
        let Replica { plan, context, .. } = &node.replicas[replica];
        Ok(Placement {
            node: name.clone(),
            plan: plan.clone(),
            context: *context,
            slot: node.take_slot(),
        })
    }
}

impl Demand<'_> {
    fn suits(&self, replica: &Replica) -> bool {
        // One that is loading may not know its files or its context yet.
        let may_suit = replica.state == ReplicaState::Loading;
        replica.model == self.model
            && (may_suit || replica.content == *self.content && replica.context > self.tokens)
    }
}

fn obstacle(
    name: &NodeName,
    node: &Node,
    replica: &Replica,
    demand: &Demand<'_>,
) -> Option<NoPlace> {
    match replica.state {
        _ if !node.is_linked => Some(NoPlace::Away),
        ReplicaState::Loading => Some(NoPlace::Away),
        ReplicaState::Restarting => Some(NoPlace::Restarting),
        ReplicaState::Ready => demand.passed_over.contains(name).then_some(NoPlace::PassedOver),
    }
}

/// Requests for each slot, in fixed point.
fn fullness(node: &Node, replica: &Replica) -> u64 {
    let requests = u64::from(node.placed()) + u64::from(node.others);
    (requests << 16) / u64::from(replica.slots.max(1))
}
