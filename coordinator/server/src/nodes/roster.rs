//! The fleet's state, shared between tasks, with what is needed to reach each node.

use std::collections::BTreeMap;
use std::hash::RandomState;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lazaret_api::{ApiError, TextModel};
use lazaret_fleet::{
    Closing, Demand, Fleet, Instance, Link, Model, NameTaken, NoPlace, NodeName, Placement,
};
use lazaret_proto::NodeStatus;
use lazaret_store::{Ledger, StoreError, View};
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;
use tonic::transport::Channel;

use super::archive::{Archive, News};
use super::cards::Cards;
use super::flags::Statutes;
use super::member::Member;
use super::refusals::Refusals;
use super::{Patience, RelayError, records};
use crate::coordinator::unix_seconds;
use crate::traffic::Traffic;

pub(crate) struct Roster {
    pub ledger: Ledger,
    pub traffic: Traffic,
    pub(super) patience: Patience,
    pub(super) started: Instant,
    /// The share of the nodes' work that goes to audits.
    pub(super) audit_share: f64,
    pub(super) cards: Cards,
    /// A permit for each new request that waits here for a node.
    pub(super) waiting_room: Semaphore,
    /// Its key is drawn at the start, so that no client can tell what will be audited.
    pub(super) hasher: RandomState,
    /// Wakes the keeper.
    pub(super) unsaved: Notify,
    state: Mutex<State>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub fleet: Fleet,
    /// A node that has not joined since the coordinator started has none.
    pub members: BTreeMap<NodeName, Member>,
    pub archive: Archive,
    pub refusals: Refusals,
    pub statutes: Statutes,
    /// The store as the rest of this reflects it.
    pub records: View,
}

impl Roster {
    /// Fails if a record cannot be read, since serving without it could undo a hold or a rule.
    pub fn new(patience: Patience, audit_share: f64, ledger: Ledger) -> Result<Self, StoreError> {
        let fleet = Fleet::restore(records::memory(&ledger.rehearse())?);
        let mut state = State { fleet, ..State::default() };
        state.adopt(ledger.view())?;
        Ok(Self {
            ledger,
            traffic: Traffic::default(),
            patience,
            started: Instant::now(),
            audit_share,
            cards: Cards::default(),
            waiting_room: Semaphore::new(patience.waiting),
            hasher: RandomState::new(),
            state: Mutex::new(state),
            changed: watch::Sender::new(()),
            unsaved: Notify::new(),
        })
    }

    pub fn read<T>(&self, look: impl FnOnce(&Fleet) -> T) -> T {
        look(&self.lock().fleet)
    }

    /// Changes whenever a node joins, reports, is held or is lost, and with the store and its leader.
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

    pub(super) fn place(&self, demand: Demand) -> Result<(Placement, Channel), NoPlace> {
        let mut state = self.lock();
        if state.refusals.cover(demand.identity.fingerprint, unix_seconds()) {
            return Err(NoPlace::Banned);
        }
        let placement = state.fleet.place(demand)?;
        let channel = state.channel(&placement.node).ok_or(NoPlace::Away)?;
        Ok((placement, channel))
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
        let loads = status.models.iter().filter_map(|model| model.load);
        let requests =
            loads.flat_map(|load| [load.running, load.waiting]).fold(0, u32::saturating_add);
        self.change(|state| {
            let replicas = state.replicas(&link.node, &status);
            let is_current = state.fleet.report(link, replicas, requests);
            if is_current && state.take_status(&link.node, status) {
                self.unsaved.notify_one();
            }
            is_current
        })
    }

    /// False if the link had been replaced.
    pub(super) fn lose(&self, link: &Link) -> bool {
        self.change(|state| {
            let was_current = state.fleet.lose(link);
            state.review_orders_of(&link.node);
            self.drop_forgotten(state);
            was_current
        })
    }

    pub(super) fn drop_forgotten(&self, State { fleet, members, .. }: &mut State) {
        members.retain(|name, _| fleet.node(name).is_some());
        self.cards.retain(|content| fleet.holds(content));
    }

    /// Wakes the requests that are waiting for a node.
    pub(super) fn change<T>(&self, apply: impl FnOnce(&mut State) -> T) -> T {
        let result = apply(&mut self.lock());
        self.changed.send_replace(());
        result
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    pub fn channel(&self, node: &NodeName) -> Option<Channel> {
        self.members.get(node).map(|member| member.channel.clone())
    }

    pub fn hear_verdict(&mut self, node: &NodeName, closing: &Closing) {
        for prompt in self.fleet.close_incident(node, &closing.verdict) {
            self.refusals.add(prompt, unix_seconds());
        }
    }

    /// True if the status had news of an incident.
    fn take_status(&mut self, node: &NodeName, status: NodeStatus) -> bool {
        let Some(member) = self.members.get_mut(node) else { return false };
        member.status = status;
        let filed = member.incidents().filter_map(|(model, incident)| {
            self.archive.file(node, &member.version, &model.name, incident)
        });
        let news: Vec<_> = filed.collect();
        self.review_orders_of(node);
        for news in &news {
            if let News::Closed(closing @ Closing { vote, verdict, .. }) = news {
                tracing::warn!("incident {} on {node} ended: {verdict:?}", vote.incident);
                self.hear_verdict(node, closing);
            }
        }
        !news.is_empty()
    }
}
