//! What each node is told, and when.

use lazaret_fleet::flags::Rank;
use lazaret_fleet::{NodeName, NodeState, Replica, ReplicaState};
use lazaret_proto::{
    KernelRule, ModelState, ModelStatus, NodeStatus, Orders, Pardon, RuleRank, Standing,
};

use super::sightings::{generation, kernels};
use crate::nodes::member::{Member, replica};
use crate::nodes::roster::State;

impl State {
    /// Sends each node its orders if they have changed.
    pub fn review_orders(&self) {
        let turn = self.turn_to_restart();
        self.members.iter().for_each(|(name, member)| self.send_orders(name, member, turn));
    }

    /// After a node's status, which may have ended its turn.
    pub fn review_orders_of(&self, name: &NodeName) {
        let Some(member) = self.members.get(name) else { return };
        let turn = member.is_llama_server().then(|| self.turn_to_restart()).flatten();
        for (name, member) in
            turn.into_iter().chain([name]).filter_map(|it| self.members.get_key_value(it))
        {
            self.send_orders(name, member, turn);
        }
    }

    /// A model that has just come with other flags than the fleet's counts as loading until it has
    /// taken its orders. Through later changes it goes on serving.
    pub fn replicas(&mut self, name: &NodeName, status: &NodeStatus) -> Vec<Replica> {
        let mut replicas: Vec<_> = status.models.iter().map(replica).collect();
        let Some(member) = self.members.get(name) else { return replicas };
        let mut briefed = Vec::new();
        for (replica, model) in replicas.iter_mut().zip(&status.models) {
            if replica.state == ReplicaState::Loading || member.briefed.contains(&model.name) {
                continue;
            }
            match self.is_at_odds(name, member, model) {
                true => replica.state = ReplicaState::Loading,
                false => briefed.push(model.name.clone()),
            }
        }
        self.members.entry(name.clone()).and_modify(|member| {
            member.briefed.extend(briefed);
            // A model that is loaded anew has to take its orders anew.
            let is_loaded = |model: &ModelStatus| model.state() != ModelState::Loading;
            member.briefed.retain(|it| status.models.iter().any(|m| m.name == *it && is_loaded(m)));
        });
        replicas
    }

    fn is_at_odds(&self, name: &NodeName, member: &Member, model: &ModelStatus) -> bool {
        let Some(site) = member.site_on(name, model, model.device.as_ref()) else { return false };
        let (law, states) = (self.law(), kernels(model));
        let names = law.kernels().into_iter().chain(states.keys().map(String::as_str));
        generation(model) < self.fleet.generation()
            && names.into_iter().any(|kernel| law.would_change(&site, kernel, states.get(kernel)))
    }

    /// New rules may restart llama-server, so such nodes get them one at a time, in the order of
    /// their names. Every coordinator comes to the same order without being told.
    fn turn_to_restart(&self) -> Option<&NodeName> {
        let is_linked =
            |name| self.fleet.node(name).is_some_and(|it| it.state() != NodeState::Lost);
        let line = self.members.iter().filter(|(name, it)| it.is_llama_server() && is_linked(name));
        let line = line.filter_map(|(name, member)| Some((name, member, member.followed()?)));
        let behind = line.filter(|&(.., followed)| followed < self.fleet.generation());
        let has_begun = |member: &Member, followed| member.sent_generation() > Some(followed);
        let first =
            behind.min_by_key(|&(name, member, followed)| (!has_begun(member, followed), name));
        first.map(|(name, ..)| name)
    }

    fn send_orders(&self, name: &NodeName, member: &Member, turn: Option<&NodeName>) {
        // Until its class is known, orders would lack some rules, and it would drop those it has.
        let Some(device) = member.device() else { return };
        let generation = self.fleet.generation();
        let is_current = |model: &ModelStatus| self::generation(model) == generation;
        if device.class.is_empty() && member.status.models.iter().all(is_current) {
            return;
        }
        let must_wait =
            member.is_llama_server() && member.followed().is_some() && turn != Some(name);
        let held =
            member.orders.borrow().clone().filter(|it| must_wait && it.generation < generation);
        let stored = member.incidents();
        let stored =
            stored.filter_map(|(_, it)| Some((it.id.clone(), self.archive.stored(&it.id)?)));
        let orders = held.unwrap_or_else(|| self.orders_for(name, member));
        let orders = Some(Orders { stored: stored.collect(), ..orders });
        member.orders.send_if_modified(|sent| std::mem::replace(sent, orders) != *sent);
    }

    fn orders_for(&self, name: &NodeName, member: &Member) -> Orders {
        let law = self.law();
        let mut orders = Orders { generation: self.fleet.generation(), ..Orders::default() };
        for site in member.status.models.iter().filter_map(|model| member.site(name, model)) {
            for kernel in law.kernels() {
                orders.rules.extend(law.rulings(&site, kernel).into_iter().map(|it| KernelRule {
                    kernel: kernel.into(),
                    on: it.on,
                    rank: rank(it.rank).into(),
                    model: site.model.clone(),
                    reason: it.reason,
                }));
                let pardon = |id: &str| Pardon { kernel: kernel.into(), incident: id.into() };
                orders.pardons.extend(law.pardons(&site, kernel).into_iter().map(pardon));
            }
        }
        orders
    }
}

impl Member {
    /// The oldest generation among its models that take requests, if any do. A node that serves
    /// nothing needs no turn, and must not hold up the line.
    fn followed(&self) -> Option<u64> {
        let serves = |model: &&ModelStatus| {
            (model.state() == ModelState::Ready && self.briefed.contains(&model.name))
                && model.health.as_ref().is_none_or(|health| health.standing() != Standing::Out)
        };
        self.status.models.iter().filter(serves).map(generation).min()
    }

    fn sent_generation(&self) -> Option<u64> {
        self.orders.borrow().as_ref().map(|orders| orders.generation)
    }
}

fn rank(rank: Rank) -> RuleRank {
    match rank {
        Rank::Brake => RuleRank::Brake,
        Rank::Blame => RuleRank::Blame,
        Rank::Node => RuleRank::Node,
        Rank::Label => RuleRank::Label,
        Rank::Driver => RuleRank::Driver,
        Rank::Device => RuleRank::Device,
        Rank::Model => RuleRank::Model,
        Rank::Engine => RuleRank::Engine,
        // The node knows both of these without being told.
        Rank::Pinned | Rank::Default => RuleRank::Unspecified,
    }
}
