//! Bringing one model's engine up, for the first time or again.

use std::sync::Arc;
use std::time::Duration;

use lazaret_backend::Flags;
use lazaret_proto::{Fault, FaultKind, ModelStatus};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use crate::home::Home;
use crate::lanes::{Berth, Loaded};
use crate::messages::{Contents, FromEngine, Launch};
use crate::process::EngineProcess;
use crate::report::Report;
use crate::session::Session;
use crate::{Config, NodeError, convert};

const FIRST_BACK_OFF: Duration = Duration::from_millis(250);
pub(crate) const LONGEST_BACK_OFF: Duration = Duration::from_secs(30);

/// A driver that has just lost a device may never return from opening it.
const LEAST_RESTART_TIMEOUT: Duration = Duration::from_secs(600);

/// First loads take turns across the process, so that each sees the memory that the last one left,
/// and a model that several nodes serve is downloaded once.
pub(crate) static FIRST_LOAD: Mutex<()> = Mutex::const_new(());

#[derive(Clone)]
pub(crate) struct Starter {
    pub report: Report,
    contents: watch::Sender<Option<Arc<Contents>>>,
    pub launch: Launch,
    timeout: Duration,
    pub back_off: Duration,
}

/// An engine that has loaded its model.
pub(crate) struct Started {
    pub process: EngineProcess,
    pub session: Session,
}

impl Starter {
    pub fn new(
        model: &str,
        config: &Config,
        report: Report,
        contents: watch::Sender<Option<Arc<Contents>>>,
    ) -> Self {
        let launch = Launch::new(model, config);
        report.update(|status| status.device = config.llama_server.as_ref().map(convert::lane));
        Self { report, contents, launch, timeout: LEAST_RESTART_TIMEOUT, back_off: Duration::ZERO }
    }

    pub fn vocab(&self) -> usize {
        self.contents.borrow().as_ref().map_or(1, |contents| contents.vocab)
    }

    /// Fetches the model and loads it. It waits only for a GPU that the node has had before.
    pub async fn first_start(
        &mut self,
        flags: Flags,
        home: &Home,
        berth: &Berth,
    ) -> Result<Started, NodeError> {
        let _turn = FIRST_LOAD.lock().await;
        let model = self.launch.path.to_string_lossy().into_owned();
        let fetch = tokio::task::spawn_blocking(move || lazaret_loader::fetch(&model));
        self.launch.path = fetch.await.map_err(|error| NodeError::Load(error.to_string()))??;
        if let Some(limit) = &mut self.launch.options.memory_limit {
            *limit = limit.saturating_sub(berth.lanes.loaded_bytes());
        }
        let gpu = home.last_gpu().filter(|_| self.launch.options.may_use_gpu());
        self.launch.needs_gpu = gpu.is_some();
        let (since, started) = loop {
            sleep(self.next_back_off()).await;
            let since = Instant::now();
            match (self.load(flags.clone()).await, &gpu) {
                (Ok(started), _) => break (since, started),
                (Err(fault), Some(gpu)) if fault.kind() == FaultKind::DeviceLost => {
                    let why = format!(
                        "waiting for its GPU, {gpu} ({}): to go on without it, give --device cpu",
                        fault.detail
                    );
                    warn!("{why}");
                    self.report.update(|status| status.health.get_or_insert_default().reason = why);
                }
                (Err(fault), _) if fault.kind() == FaultKind::OutOfMemory => {
                    return Err(NodeError::NoRoom(fault.detail));
                }
                (Err(fault), _) => return Err(NodeError::Load(fault.detail)),
            }
        };
        let ready = &started.session.ready;
        home.remember_gpu(ready.has_gpu.then_some(&ready.device.name));
        self.launch.settle_on(ready);
        berth.settle(Loaded { path: self.launch.path.clone(), bytes: ready.memory_bytes });
        (self.timeout, self.back_off) = (self.timeout.max(3 * since.elapsed()), Duration::ZERO);
        Ok(started)
    }

    /// Twice as long each time.
    pub fn next_back_off(&mut self) -> Duration {
        let next = (self.back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
        std::mem::replace(&mut self.back_off, next)
    }

    pub async fn start_again(&self, flags: Flags) -> Result<Started, Fault> {
        timeout(self.timeout, self.load(flags)).await.unwrap_or_else(|_| {
            let detail = format!("the model did not load in {:.0?}", self.timeout);
            Err(convert::fault(FaultKind::Hang, detail))
        })
    }

    async fn load(&self, flags: Flags) -> Result<Started, Fault> {
        let failed =
            |error| convert::fault(FaultKind::Crash, format!("cannot start an engine: {error}"));
        let mut launch = self.launch.clone();
        launch.options.flags = flags;
        let mut process = EngineProcess::spawn().map_err(failed)?;
        process.pipe.send(&launch).map_err(failed)?;
        self.report.update(|status| status.engine_pid = process.pid());
        loop {
            match process.pipe.receive().await {
                Ok(FromEngine::Read(contents)) => {
                    let hash = contents.hash.clone();
                    let is_other = |it: &ModelStatus| {
                        !it.manifest_id.is_empty() && ![&*hash, ""].contains(&&*it.content_hash)
                    };
                    if self.report.read(is_other) {
                        return Err(convert::fault(FaultKind::Crash, "its files have changed"));
                    }
                    self.contents.send_replace(Some(contents.into()));
                    self.report.update(|status| status.content_hash = hash);
                }
                Ok(FromEngine::Ready(ready)) => {
                    let session = Session::new(*ready, launch.options.flags);
                    return Ok(Started { process, session });
                }
                Ok(FromEngine::CannotLoad(failure)) => return Err(convert::load_failure(&failure)),
                Ok(_) => {}
                Err(error) => return Err(process.crash(error).await.0),
            }
        }
    }
}
