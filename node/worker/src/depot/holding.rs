//! One assignment, from its first byte until its model is unloaded.

use std::future::pending;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::KvRequest;
use lazaret_proto::{Assignment, HoldingStage, Manifest, ModelStatus, Setback, SetbackKind};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::fetch::Fetch;
use super::inventory::{Entry, Ticket};
use super::leash::on_thread;
use super::locate::Located;
use super::{Depot, manifest, setback};
use crate::care::Errand;
use crate::lanes::Lane;
use crate::{NodeError, ServedModel};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// How often files that are in use are looked at, and files that have no source are looked for.
const LOOK_PERIOD: Duration = Duration::from_secs(2);

/// For a coordinator to store the incidents of a model that is about to leave the status.
const STORING_TIME: Duration = Duration::from_secs(5);

const DEFAULT_CONTEXT: u32 = 4096;

/// Closed when the model is no longer assigned.
type Orders = watch::Receiver<Assignment>;

pub(super) struct Holder {
    pub depot: Arc<Depot>,
    pub manifest: Manifest,
    name: String,
    ticket: Ticket,
}

/// Why a model that was held no longer is.
enum Ending {
    /// Its orders have changed or ended.
    Orders,
    /// This file is no longer the one that was verified.
    Spoilt(String),
}

/// The cache that an assignment asks for. With none, nothing is to be loaded.
pub(super) fn cache(assignment: &Assignment) -> Option<KvRequest> {
    let trained = assignment.footprint.unwrap_or_default().trained_context;
    let context = match assignment.context {
        0 => trained.clamp(1, DEFAULT_CONTEXT) as usize,
        context => context as usize,
    };
    let tokens = usize::try_from(assignment.kv_tokens).unwrap_or(usize::MAX).max(context);
    (!assignment.files_only).then_some(KvRequest { context: Some(context), tokens: Some(tokens) })
}

impl Holder {
    pub fn new(depot: Arc<Depot>, assignment: &Assignment, ticket: Ticket) -> Arc<Self> {
        let (name, manifest) = (assignment.name.clone(), assignment.manifest.clone());
        Arc::new(Self { depot, manifest: manifest.unwrap_or_default(), name, ticket })
    }

    pub fn update(&self, change: impl FnOnce(&mut Entry)) {
        self.depot.inventory.update(self.ticket, change);
    }

    pub fn note(&self, setback: &Setback) {
        let mut is_news = false;
        self.update(|entry| {
            is_news = entry.holding.setback.replace(setback.clone()).as_ref() != Some(setback);
        });
        if is_news {
            warn!(model = self.name, "{}", setback.detail.replace(char::is_control, " "));
        }
    }

    pub async fn hold(self: Arc<Self>, mut orders: Orders) {
        let (mut files, mut pause) = (None, FIRST_RETRY);
        while orders.has_changed().is_ok() {
            let tried = orders.borrow().clone();
            let bytes_before = self.depot.inventory.done_bytes(self.ticket);
            let Err(setback) = self.advance(&tried, &mut orders, &mut files).await else {
                continue;
            };
            self.note(&setback);
            self.set_stage(HoldingStage::Failed);
            if self.depot.inventory.done_bytes(self.ticket) > bytes_before {
                pause = FIRST_RETRY;
            }
            let is_hopeless = setback.kind() == SetbackKind::Invalid;
            tokio::select! {
                () = sleep(pause), if !is_hopeless => pause = (pause * 2).min(LONGEST_RETRY),
                () = until(&mut orders, |now| *now != tried) => pause = FIRST_RETRY,
            }
        }
        drop(files);
        self.depot.inventory.remove(self.ticket);
    }

    /// Gets the files or, if they are here, holds the model for as long as `now` stands.
    async fn advance(
        self: &Arc<Self>,
        now: &Assignment,
        orders: &mut Orders,
        files: &mut Option<Located>,
    ) -> Result<(), Setback> {
        let Some(Located { folder, .. }) = files else {
            manifest::check(&self.manifest).map_err(|why| setback(SetbackKind::Invalid, why))?;
            *files = self.obtain(now, orders).await?;
            return Ok(());
        };
        let ending = async {
            tokio::select! {
                () = until(orders, |next| cache(next) != cache(now)) => Ending::Orders,
                name = self.spoiling(folder) => Ending::Spoilt(name),
            }
        };
        let ending = match cache(now) {
            Some(cache) => self.serve(folder, cache, ending).await?,
            None => {
                self.settle();
                ending.await
            }
        };
        if let Ending::Spoilt(name) = ending {
            let what = format!("{:?} has changed or gone since it was verified", folder.join(name));
            self.note(&setback(SetbackKind::Damaged, what));
            *files = None;
        }
        Ok(())
    }

    async fn obtain(
        self: &Arc<Self>,
        now: &Assignment,
        orders: &mut Orders,
    ) -> Result<Option<Located>, Setback> {
        let (holder, theirs) = (self.clone(), orders.clone());
        let fetched = tokio::select! {
            fetched = on_thread(move |leash| Fetch::new(&holder, theirs, leash).run()) => fetched,
            () = until(orders, |_| false) => return Ok(None),
        };
        let located = fetched.unwrap_or_else(|error| Err(setback(SetbackKind::Disk, error)));
        self.depot.take_stock().await;
        let Some(located) = located? else {
            self.set_stage(HoldingStage::Waiting);
            let _ = timeout(LOOK_PERIOD, until(orders, |next| next != now)).await;
            return Ok(None);
        };
        let files = self.manifest.files.iter();
        let offered = files.map(|file| (file.sha256.clone(), located.folder.join(&file.name)));
        self.update(|entry| {
            entry.offered = offered.collect();
            (entry.holding.done_bytes, entry.holding.setback) = (entry.holding.total_bytes, None);
        });
        Ok(Some(located))
    }

    /// Loads the model, and unloads it after `ending` and the last answer.
    async fn serve(
        &self,
        folder: &Path,
        cache: KvRequest,
        ending: impl Future<Output = Ending>,
    ) -> Result<Ending, Setback> {
        let (mut config, mut ending) = (self.depot.config.clone(), pin!(ending));
        if config.models.iter().any(|model| model.name == self.name) {
            let why = format!("the node's command line has a model named {:?}", self.name);
            return Err(setback(SetbackKind::Invalid, why));
        }
        config.options.kv = cache;
        config.llama_server.iter_mut().for_each(|lane| lane.kv = cache);
        let model = manifest::path_in(&self.manifest, folder).to_string_lossy().into();
        let model = ServedModel { name: self.name.clone(), model };
        self.set_stage(HoldingStage::Loading);
        let (lane, supervisor) = tokio::select! {
            opened = self.depot.lanes.open(model, self.manifest.id.clone(), config) => opened,
            ending = &mut ending => return Ok(ending),
        };
        self.update(|entry| entry.lane = Arc::downgrade(&lane));
        let mut supervisor = pin!(supervisor);
        let leaving = async {
            let ending = tokio::select! {
                ending = &mut ending => ending,
                never = self.await_load(&lane) => never,
            };
            self.set_stage(HoldingStage::Unloading);
            self.hand_in_incidents(&lane).await;
            lane.report.withdraw();
            lane.stop();
            ending
        };
        tokio::select! {
            ending = leaving => {
                let _ = supervisor.await;
                info!(model = self.name, "unloaded");
                Ok(ending)
            }
            ended = &mut supervisor => match ended {
                Err(NodeError::NoRoom(why)) => Err(setback(SetbackKind::DoesNotFit, why)),
                Err(error) => Err(setback(SetbackKind::Load, error)),
                // The node is stopping, and the orders are about to end.
                Ok(()) => Ok(ending.await),
            },
        }
    }

    async fn await_load(&self, lane: &Lane) -> Ending {
        let _ = self.depot.lanes.changes().wait_for(|_| lane.loaded.get().is_some()).await;
        self.settle();
        pending().await
    }

    /// They are reported with their model, so one that left unstored would stay open for ever.
    async fn hand_in_incidents(&self, lane: &Lane) {
        let has_none = |it: &ModelStatus| it.health.iter().all(|it| it.incidents.is_empty());
        if lane.loaded.get().is_some() && !lane.is_stopping() && !lane.report.read(has_none) {
            lane.send(Errand::Adjourn);
            let _ = timeout(STORING_TIME, lane.report.until(has_none)).await;
        }
    }

    /// Gives the name of a file once that is no longer what was verified, and offers none from then
    /// on. An engine that restarted on it would be another model under the same name.
    async fn spoiling(self: &Arc<Self>, folder: &Path) -> String {
        loop {
            let (holder, folder) = (self.clone(), folder.to_owned());
            let look = on_thread(move |leash| {
                // A disk that cannot be read just now has not changed the file.
                let mut files = holder.manifest.files.iter();
                let has = |file| holder.depot.has(&folder, file, &mut |_| leash.check());
                files.find(|file| !has(file).unwrap_or(true)).map(|file| file.name.clone())
            });
            if let Ok(Some(name)) = look.await {
                self.update(|entry| (entry.offered, entry.holding.done_bytes) = (Vec::new(), 0));
                return name;
            }
            sleep(LOOK_PERIOD).await;
        }
    }

    fn settle(&self) {
        self.update(|entry| entry.holding.setback = None);
        self.set_stage(HoldingStage::Held);
    }

    fn set_stage(&self, stage: HoldingStage) {
        self.update(|entry| {
            entry.holding.set_stage(stage);
            entry.holding.peer.clear();
        });
    }
}

/// Or until the model is no longer assigned.
async fn until(orders: &mut Orders, is_so: impl FnMut(&Assignment) -> bool) {
    let _ = orders.wait_for(is_so).await;
}
