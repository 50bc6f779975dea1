//! What the depot has, and its part of the node's status.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use lazaret_backend::PAGE_TOKENS;
use lazaret_proto::{
    Assignment, DepotStatus, Footprint, Holding, HoldingStage, NodeStatus, Room, StoredModel,
};
use tokio::sync::watch;

use super::room::Measure;
use super::{holding, manifest};
use crate::Config;
use crate::lanes::{Lane, Lanes};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket(u64);

#[derive(Default)]
pub(super) struct Entry {
    pub holding: Holding,
    /// Where each file is, by its hash. Empty until all are here and verified.
    pub offered: Vec<(String, PathBuf)>,
    pub lane: Weak<Lane>,
    footprint: Footprint,
    /// None if it is not to be loaded.
    kv_tokens: Option<u64>,
    is_dismissed: bool,
}

#[derive(Default)]
pub(super) struct Stock {
    pub generation: u64,
    pub measure: Option<Measure>,
    pub disk_free_bytes: u64,
    pub stored: Vec<StoredModel>,
    entries: BTreeMap<Ticket, Entry>,
    last_ticket: Ticket,
}

pub(super) struct Inventory {
    stock: Mutex<Stock>,
    memory_limit: u64,
    lanes: Arc<Lanes>,
    status: watch::Sender<NodeStatus>,
}

impl Stock {
    pub fn admit(&mut self, assignment: &Assignment) -> Ticket {
        let manifest = assignment.manifest.clone().unwrap_or_default();
        let holding = Holding {
            name: assignment.name.clone(),
            total_bytes: manifest::bytes(&manifest),
            manifest_id: manifest.id,
            stage: HoldingStage::Verifying.into(),
            ..Holding::default()
        };
        self.last_ticket.0 += 1;
        self.entries.insert(self.last_ticket, Entry { holding, ..Entry::default() });
        self.last_ticket
    }

    pub fn amend(&mut self, ticket: Ticket, assignment: &Assignment) {
        let Some(entry) = self.entries.get_mut(&ticket) else { return };
        // The last failure must not be taken for the new attempt's.
        let was = std::mem::replace(&mut entry.holding.attempt, assignment.attempt);
        if was != assignment.attempt && entry.holding.stage() == HoldingStage::Failed {
            entry.holding.set_stage(HoldingStage::Verifying);
        }
        entry.footprint = assignment.footprint.unwrap_or_default();
        entry.kv_tokens = holding::cache(assignment).and_then(|it| Some(it.tokens? as u64));
    }

    pub fn dismiss(&mut self, ticket: Ticket) {
        self.entries.entry(ticket).and_modify(|entry| entry.is_dismissed = true);
    }
}

impl Entry {
    /// What its engine takes, if that has loaded.
    fn loaded_bytes(&self) -> Option<u64> {
        Some(self.lane.upgrade()?.loaded.get()?.bytes)
    }

    /// What it is expected to take, if it has yet to load.
    fn expected_bytes(&self, is_gpu: bool) -> u64 {
        let has_failed = self.holding.stage() == HoldingStage::Failed;
        let is_coming = !has_failed && !self.is_dismissed && self.loaded_bytes().is_none();
        let Some(tokens) = self.kv_tokens.filter(|_| is_coming) else { return 0 };
        let Footprint { weights_bytes, cpu_scratch_bytes, gpu_scratch_bytes, .. } = self.footprint;
        let cached = tokens.div_ceil(PAGE_TOKENS as u64).saturating_mul(PAGE_TOKENS as u64);
        let scratch = if is_gpu { gpu_scratch_bytes } else { cpu_scratch_bytes };
        let cache = self.footprint.kv_bytes_per_token.saturating_mul(cached);
        weights_bytes.saturating_add(scratch).saturating_add(cache)
    }

    fn report(&self, is_gpu: bool) -> Holding {
        let mut holding = Holding {
            has_files: !self.offered.is_empty(),
            memory_bytes: self.loaded_bytes().unwrap_or(self.expected_bytes(is_gpu)),
            ..self.holding.clone()
        };
        if self.is_dismissed {
            holding.set_stage(HoldingStage::Unloading);
        }
        holding
    }
}

impl Inventory {
    pub fn new(config: &Config, lanes: Arc<Lanes>, status: watch::Sender<NodeStatus>) -> Self {
        let memory_limit = config.options.memory_limit.unwrap_or(u64::MAX);
        let inventory = Self { stock: Mutex::default(), memory_limit, lanes, status };
        inventory.change(|_| ());
        inventory
    }

    /// Coordinators hear of it only if something has changed.
    pub fn change(&self, change: impl FnOnce(&mut Stock)) {
        let mut stock = self.lock();
        change(&mut stock);
        let report = Some(self.report(&stock));
        self.status.send_if_modified(|all| std::mem::replace(&mut all.depot, report) != all.depot);
    }

    pub fn update(&self, ticket: Ticket, change: impl FnOnce(&mut Entry)) {
        self.change(|stock| stock.entries.get_mut(&ticket).map_or((), change));
    }

    pub fn remove(&self, ticket: Ticket) {
        self.change(|stock| drop(stock.entries.remove(&ticket)));
    }

    pub fn done_bytes(&self, ticket: Ticket) -> u64 {
        self.lock().entries.get(&ticket).map_or(0, |entry| entry.holding.done_bytes)
    }

    /// Where the models that are held have a file with this hash.
    pub fn offers(&self, sha256: &str) -> Vec<PathBuf> {
        let stock = self.lock();
        let offered = stock.entries.values().flat_map(|entry| &entry.offered);
        offered.filter(|(hash, _)| hash == sha256).map(|(_, path)| path.clone()).collect()
    }

    fn report(&self, stock: &Stock) -> DepotStatus {
        let is_gpu = stock.measure.as_ref().is_some_and(|measure| measure.gauge.is_gpu);
        let entries = || stock.entries.values();
        let expected = entries().map(|entry| entry.expected_bytes(is_gpu));
        let expected = expected.fold(0, u64::saturating_add);
        let room = |measure: &Measure| {
            let free = measure.free(self.memory_limit, self.lanes.loaded_bytes());
            Room {
                device_id: measure.gauge.device_id.clone(),
                device_name: measure.gauge.device_name.clone(),
                is_gpu,
                memory_total_bytes: measure.gauge.total.min(self.memory_limit),
                memory_free_bytes: free.saturating_sub(expected),
                disk_free_bytes: stock.disk_free_bytes,
                closed: measure.closed.clone(),
            }
        };
        DepotStatus {
            generation: stock.generation,
            room: stock.measure.as_ref().map(room),
            holdings: entries().map(|entry| entry.report(is_gpu)).collect(),
            stored: stock.stored.clone(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Stock> {
        self.stock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
