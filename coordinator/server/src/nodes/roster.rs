//! The fleet's state, shared between tasks, with what is needed to reach each node.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lazaret_api::{ApiError, TextModel};
use lazaret_fleet::{
    ContentHash, Demand, Fleet, Instance, Link, Model, NameTaken, NoPlace, NodeName, Placement,
    PlanHash, Replica, ReplicaState,
};
use lazaret_proto::node_client::NodeClient;
use lazaret_proto::{ModelState, ModelStatus, NodeStatus};
use tokio::sync::watch;
use tonic::transport::Channel;

use super::cards::Cards;
use super::{Patience, RelayError, report};
use crate::operator::NodeReport;

pub(crate) struct Roster {
    pub(super) patience: Patience,
    pub(super) cards: Cards,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    fleet: Fleet,
    members: BTreeMap<NodeName, Member>,
}

/// What routing has no need to know of a node.
pub(super) struct Member {
    pub client: NodeClient<Channel>,
    pub address: String,
    pub version: String,
    pub status: NodeStatus,
}

impl Roster {
    pub fn new(patience: Patience) -> Self {
        let changed = watch::Sender::new(());
        Self { patience, cards: Cards::default(), state: Mutex::default(), changed }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Fleet) -> T) -> T {
        look(&self.lock().fleet)
    }

    /// Changes whenever a node joins, reports or is lost.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// What a client's name for a model stands for now.
    pub fn look_up(&self, name: &str) -> Result<(Model, Arc<TextModel>), ApiError> {
        let model = self.read(|fleet| match fleet.model(name) {
            Some(model) => Ok(model),
            None if fleet.knows(name) => Err(RelayError::NoNode.into()),
            None => {
                let served: Vec<_> = fleet.models().map(|(name, _)| name.to_owned()).collect();
                Err(ApiError::unknown_model(name, &served))
            }
        })?;
        let text_model = self.cards.get(&model.content).ok_or(RelayError::NoNode)?;
        Ok((model, text_model))
    }

    pub fn reports(&self) -> Vec<NodeReport> {
        let State { fleet, members } = &*self.lock();
        let report = |(name, node)| Some(report::node(fleet, name, node, members.get(name)?));
        fleet.nodes().filter_map(report).collect()
    }

    pub(super) fn place(
        &self,
        demand: Demand,
    ) -> Result<(Placement, NodeClient<Channel>), NoPlace> {
        let mut state = self.lock();
        let placement = state.fleet.place(demand)?;
        let client = state.members.get(&placement.node).ok_or(NoPlace::Away)?.client.clone();
        Ok((placement, client))
    }

    pub(super) fn join(
        &self,
        name: NodeName,
        instance: Instance,
        member: Member,
    ) -> Result<Link, NameTaken> {
        self.change(|state| {
            let link = state.fleet.join(name.clone(), instance)?;
            state.members.insert(name, member);
            Ok(link)
        })
    }

    /// False if the link has been replaced. The cards of loaded models must have been fetched.
    pub(super) fn report(&self, link: &Link, status: NodeStatus) -> bool {
        let replicas = status.models.iter().map(replica).collect();
        let loads = status.models.iter().filter_map(|model| model.load);
        let requests =
            loads.flat_map(|load| [load.running, load.waiting]).fold(0, u32::saturating_add);
        self.change(|state| {
            let is_current = state.fleet.report(link, replicas, requests);
            if let Some(member) = state.members.get_mut(&link.node).filter(|_| is_current) {
                member.status = status;
            }
            is_current
        })
    }

    /// False if the link had been replaced.
    pub(super) fn lose(&self, link: &Link) -> bool {
        self.change(|State { fleet, members }| {
            let was_current = fleet.lose(link);
            members.retain(|name, _| fleet.node(name).is_some());
            self.cards.retain(|content| fleet.holds(content));
            was_current
        })
    }

    fn change<T>(&self, apply: impl FnOnce(&mut State) -> T) -> T {
        let result = apply(&mut self.lock());
        self.changed.send_replace(());
        result
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn replica(model: &ModelStatus) -> Replica {
    Replica {
        model: model.name.clone(),
        content: ContentHash(model.content_hash.as_str().into()),
        state: match model.state() {
            ModelState::Ready => ReplicaState::Ready,
            ModelState::Restarting => ReplicaState::Restarting,
            // A state from a newer node is one in which it gets no work.
            ModelState::Loading | ModelState::Unspecified => ReplicaState::Loading,
        },
        plan: PlanHash(model.plan_hash.as_str().into()),
        context: model.context,
        slots: model.load.map_or(1, |load| load.slots),
    }
}
