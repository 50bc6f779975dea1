//! Chooses a node for a request.

use crate::poison::{Leave, Presence};
use crate::{
    Berth, ContentHash, Fleet, Identity, Node, NodeName, NodeState, PlanHash, Prefix, Replica,
    ReplicaState, Slot, Standing,
};

/// What an answer is taken to cost, in prompt tokens, since its length is not known.
const ANSWER_TOKENS: f64 = 256.0;
/// A whole prompt in the cache is worth at most a quarter of a node's slots in load. So a
/// conversation returns to its node, and a prefix that everyone uses spreads.
const LOAD_WEIGHT: f64 = 4.0;
/// A node on probation gets one request for every this many that each other node gets.
const PROBATION_SHARE: u64 = 4;

/// What a request needs of a node.
#[derive(Clone, Copy, Debug)]
pub struct Demand<'a> {
    pub model: &'a str,
    /// The files whose tokenizer made its tokens. It keeps to them even if the name moves.
    pub content: &'a ContentHash,
    /// The context must hold at least one more than this.
    pub tokens: u32,
    /// It asks for what a llama-server does not give.
    pub needs_native: bool,
    /// The plan that began the answer, under which it would go on with the same bits.
    pub plan: Option<&'a PlanHash>,
    /// Nodes that have just failed or refused it.
    pub passed_over: &'a [NodeName],
    pub prefix: &'a Prefix,
    pub identity: Identity<'a>,
}

#[derive(Debug)]
pub struct Placement {
    pub node: NodeName,
    pub plan: PlanHash,
    pub context: u32,
    pub slot: Slot,
    /// It was caught in faults, and must share no step with another request.
    pub is_alone: bool,
    /// The length of answer at which to call [`Fleet::vouch`], unless it ends first.
    pub proof_at: Option<u32>,
    _presence: Presence,
}

/// Why a request has no node, from the least hopeful to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NoPlace {
    /// An experiment has shown that its prompt kills engines.
    Banned,
    /// It kills engines even alone, and no experiment is under way.
    GivenUp,
    /// No node has the model with a context that is large enough.
    Nowhere,
    /// Those that would do are lost, drained, quarantined, or loading the model.
    Away,
    /// Or out, with a verdict still to come.
    Restarting,
    /// One is ready, but it was passed over.
    PassedOver,
    /// It must wait to see how a copy of it fares, or for a verdict.
    OnTrial,
}

/// A node's name, and which of its replicas.
type Choice = (NodeName, usize);

impl Fleet {
    pub fn place(&mut self, demand: Demand<'_>) -> Result<Placement, NoPlace> {
        let leave = self.leave_for(demand.identity)?;
        let (name, index) = match &leave {
            Leave::Anywhere => self.cheapest(&demand, None),
            Leave::Among(sites) => self.cheapest(&demand, Some(sites)),
            Leave::Alone(struck) => self.most_expendable(&demand, struck),
        }?;
        let node = self.nodes.get_mut(&name).ok_or(NoPlace::Nowhere)?;
        self.turns += 1;
        node.last_turn = self.turns;
        self.traffic.count(&name, demand.model);
        let slot = node.take_slot();
        let berth = &mut node.berths[index];
        let cached = self.prefixes.cached_on(demand.prefix, &name, berth);
        berth.cache.tokens_written += u64::from(demand.tokens.saturating_sub(cached));
        self.prefixes.note(demand.prefix, &name, berth.cache);
        let is_alone = matches!(leave, Leave::Alone(_));
        let (_presence, proof_at) = self.cases.enter(demand.identity, &name, is_alone);
        let (plan, context) = (berth.replica.plan.clone(), berth.replica.context);
        self.prefixes.sweep(|name, then| {
            self.nodes.get(name).is_some_and(|node| node.berths.iter().any(|it| it.has_kept(then)))
        });
        Ok(Placement { node: name, plan, context, slot, is_alone, proof_at, _presence })
    }

    /// A node with a free slot for an audit under `plan`: one that is not `used`, if there is any.
    pub fn place_audit(
        &self,
        model: &str,
        plan: &PlanHash,
        tokens: u32,
        used: &[NodeName],
    ) -> Option<(NodeName, Slot)> {
        let twins = self.berths().filter(|(_, node, berth)| {
            let replica = &berth.replica;
            (replica.model == model && replica.plan == *plan && replica.context >= tokens)
                && !replica.is_llama_server
                && node.obstacle(berth).is_none()
                && replica.standing != Standing::Suspect
                && node.requests() < replica.slots.max(1).into()
        });
        let best = twins.min_by_key(|(name, node, _)| {
            (used.iter().position(|user| user == *name), node.requests(), node.last_turn)
        });
        best.map(|(name, node, _)| (name.clone(), node.take_slot()))
    }

    /// Prefers the same plan; then a node with a free slot and nothing against it; then the least
    /// time to wait, by its cache, load and speed; then the longest without work.
    fn cheapest(&self, demand: &Demand<'_>, among: Option<&[NodeName]>) -> Result<Choice, NoPlace> {
        let holders = self.prefixes.holders(demand.prefix);
        let mut why_not = NoPlace::Nowhere;
        let open = self.suited(demand).filter(|(name, node, berth, _)| {
            let is_barred = among.is_some_and(|sites| !sites.contains(name));
            let obstacle = (node.obstacle(berth))
                .or(demand.passed_over.contains(name).then_some(NoPlace::PassedOver))
                .or(is_barred.then_some(NoPlace::OnTrial));
            why_not = why_not.max(obstacle.unwrap_or(NoPlace::Nowhere));
            obstacle.is_none()
        });
        let best = open.min_by_key(|(name, node, berth, _)| {
            let replica = &berth.replica;
            let fullness = node.requests() as f64 / f64::from(replica.slots.max(1));
            let cached = holders.get(name).map_or(0, |marks| berth.longest_kept(marks));
            let to_read = f64::from(demand.tokens.saturating_sub(cached));
            let to_share = (f64::from(demand.tokens) + ANSWER_TOKENS) * LOAD_WEIGHT * fullness;
            let cost = (to_read + ANSWER_TOKENS + to_share) * berth.pace.relative;
            let is_resting = replica.standing == Standing::Probation
                && self.turns - node.last_turn
                    < PROBATION_SHARE * u64::from(berth.peers.saturating_sub(1));
            let is_owed = self.traffic.owes(name, &replica.model, berth.peers);
            let is_doubtful = is_resting || self.is_behind(replica);
            let drawbacks = (fullness >= 1.0, self.traffic.spares(name), is_doubtful, !is_owed);
            (demand.plan != Some(&replica.plan), drawbacks, (cost * 16.0) as u64, node.last_turn)
        });
        best.map(|(name, _, _, index)| (name.clone(), index)).ok_or(why_not)
    }

    /// For a request that may kill its engine: a node that is held out, or else on a safe plan, or
    /// else one that it has been caught on. It waits for such a node rather than risk another.
    fn most_expendable(&self, demand: &Demand<'_>, struck: &[NodeName]) -> Result<Choice, NoPlace> {
        let usable = self.suited(demand).filter(|(_, node, berth, _)| {
            node.is_in_service(berth) && berth.replica.standing != Standing::Out
        });
        let why_not = || self.cheapest(demand, Some(&[])).err().unwrap_or(NoPlace::Away);
        let best = usable.min_by_key(|(name, node, berth, _)| {
            let health = berth.health();
            let recency = struck.iter().position(|node| node == *name).unwrap_or(usize::MAX);
            (
                health != NodeState::Quarantined,
                health != NodeState::Suspect,
                recency,
                node.requests(),
            )
        });
        match best.ok_or_else(why_not)? {
            (_, _, berth, _) if berth.replica.state != ReplicaState::Ready => {
                Err(NoPlace::Restarting)
            }
            (name, ..) if demand.passed_over.contains(name) => Err(NoPlace::PassedOver),
            (name, _, _, index) => Ok((name.clone(), index)),
        }
    }

    fn suited<'a>(
        &'a self,
        demand: &'a Demand<'_>,
    ) -> impl Iterator<Item = (&'a NodeName, &'a Node, &'a Berth, usize)> {
        self.nodes.iter().filter_map(|(name, node)| {
            let index = node.berths.iter().position(|berth| demand.suits(&berth.replica))?;
            Some((name, node, &node.berths[index], index))
        })
    }
}

impl Demand<'_> {
    fn suits(&self, replica: &Replica) -> bool {
        // One that is loading may not know its files or its context yet.
        let may_suit = replica.state == ReplicaState::Loading;
        replica.model == self.model
            && !(self.needs_native && replica.is_llama_server)
            && (may_suit || replica.content == *self.content && replica.context > self.tokens)
    }
}
