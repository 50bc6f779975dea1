//! The models that a node is loading, serving or unloading, each with a supervisor of its own.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use lazaret_proto::{NodeStatus, Orders};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::watch;

use crate::answer::Order;
use crate::care::Errand;
use crate::health::Resets;
use crate::home::Home;
use crate::messages::Contents;
use crate::report::Report;
use crate::starter::Starter;
use crate::supervisor::{Inbox, supervise};
use crate::{Config, NodeError, ServedModel};

/// The way to one model's supervisor.
pub(crate) struct Lane {
    pub name: String,
    pub report: Report,
    pub contents: watch::Receiver<Option<Arc<Contents>>>,
    pub orders: UnboundedSender<Order>,
    /// Set by its first load.
    pub loaded: OnceLock<Loaded>,
    stopping: watch::Sender<bool>,
}

pub(crate) struct Loaded {
    pub path: PathBuf,
    /// Of the node's device.
    pub bytes: u64,
}

impl Lane {
    pub fn send(&self, errand: Errand) {
        // With no supervisor, the lane is closing.
        let _ = self.orders.send(Order::Care(errand));
    }

    /// It is given no more requests, and its supervisor ends after the last answer.
    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }
}

pub(crate) struct Lanes {
    /// No two have one name. It is also marked as changed when one has loaded.
    all: watch::Sender<Vec<Arc<Lane>>>,
    /// The fleet's latest, for lanes that open later.
    orders: Mutex<Option<Arc<Orders>>>,
    status: watch::Sender<NodeStatus>,
    home: Arc<Home>,
    pub resets: Resets,
}

/// A lane's place among the others, which it gives up when this is dropped.
pub(crate) struct Berth {
    pub lanes: Arc<Lanes>,
    pub lane: Arc<Lane>,
}

impl Berth {
    pub fn settle(&self, loaded: Loaded) {
        let _ = self.lane.loaded.set(loaded);
        self.lanes.all.send_modify(|_| ());
    }
}

impl Drop for Berth {
    fn drop(&mut self) {
        self.lane.report.withdraw();
        self.lanes.all.send_modify(|all| all.retain(|lane| !Arc::ptr_eq(lane, &self.lane)));
    }
}

impl Lanes {
    pub fn new(status: watch::Sender<NodeStatus>, home: Arc<Home>) -> Arc<Self> {
        let (all, orders, resets) = Default::default();
        Arc::new(Self { all, orders, status, home, resets })
    }

    /// Waits until the name is free, and gives the lane with its supervisor, which is yet to be run.
    /// A model of the command line has no `manifest_id`.
    pub async fn open(
        self: &Arc<Self>,
        ServedModel { name, model }: ServedModel,
        manifest_id: String,
        config: Config,
    ) -> (Arc<Lane>, impl Future<Output = Result<(), NodeError>> + use<>) {
        let (report, contents) =
            (Report::new(&self.status, &name, manifest_id), watch::channel(None));
        let (sender, orders) = unbounded_channel();
        let (stopping, loaded) = Default::default();
        let lane =
            Lane { name, report, contents: contents.1, orders: sender, loaded, stopping }.into();
        let mut changes = self.all.subscribe();
        while !self.enter(&lane) {
            let _ = changes.changed().await;
        }
        let inbox = Inbox { orders, stopping: lane.stopping.subscribe() };
        let starter = Starter::new(&model, &config, lane.report.clone(), contents.0);
        let berth = Berth { lanes: self.clone(), lane: lane.clone() };
        (lane, supervise(inbox, starter, berth, self.home.clone(), config))
    }

    fn enter(&self, lane: &Arc<Lane>) -> bool {
        let orders = self.orders.lock().unwrap_or_else(PoisonError::into_inner);
        let has_entered = self.all.send_if_modified(|all| {
            let is_free = all.iter().all(|other| other.name != lane.name);
            all.extend(is_free.then(|| lane.clone()));
            is_free
        });
        if has_entered {
            lane.report.list();
            orders.iter().for_each(|orders| lane.send(Errand::Obey(orders.clone())));
        }
        has_entered
    }

    pub fn all(&self) -> Vec<Arc<Lane>> {
        self.all.borrow().clone()
    }

    /// Those that have not been stopped.
    pub fn in_service(&self) -> Vec<Arc<Lane>> {
        self.all.borrow().iter().filter(|lane| !lane.is_stopping()).cloned().collect()
    }

    pub fn changes(&self) -> watch::Receiver<Vec<Arc<Lane>>> {
        self.all.subscribe()
    }

    /// What those that have loaded take of the device.
    pub fn loaded_bytes(&self) -> u64 {
        loaded_bytes(&self.all.borrow())
    }

    pub fn obey(&self, orders: Orders) {
        let mut latest = self.orders.lock().unwrap_or_else(PoisonError::into_inner);
        let orders = latest.insert(orders.into());
        self.all().iter().for_each(|lane| lane.send(Errand::Obey(orders.clone())));
    }
}

pub(crate) fn loaded_bytes(lanes: &[Arc<Lane>]) -> u64 {
    lanes.iter().filter_map(|lane| Some(lane.loaded.get()?.bytes)).sum()
}
