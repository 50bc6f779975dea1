//! Bringing one model's engine up, for the first time or again.

use std::sync::Arc;
use std::time::Duration;

use lazaret_proto::{Fault, FaultKind, ModelState};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use crate::messages::{Contents, FromEngine, Launch, Ready};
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
static FIRST_LOAD: Mutex<()> = Mutex::const_new(());

pub(crate) struct Starter {
    /// As the command line gave it.
    pub model: String,
    pub report: Report,
    pub contents: watch::Sender<Option<Arc<Contents>>>,
}

/// An engine that has loaded its model.
pub(crate) struct Started {
    pub process: EngineProcess,
    pub session: Session,
}

/// What one start leaves for the next.
pub(crate) struct Restarts {
    launch: Launch,
    timeout: Duration,
    pub back_off: Duration,
}

impl Starter {
    pub async fn first_start(&self, config: &Config) -> Result<(Restarts, Started), NodeError> {
        let _turn = FIRST_LOAD.lock().await;
        let model = self.model.clone();
        let fetch = tokio::task::spawn_blocking(move || lazaret_loader::fetch(&model));
        let path = fetch.await.map_err(|error| NodeError::Load(error.to_string()))??;
        let (options, step_timeout) = (config.options.clone(), config.step_timeout);
        let (mut launch, since) = (Launch { path, options, step_timeout }, Instant::now());
        let started =
            self.start(&mut launch).await.map_err(|fault| NodeError::Load(fault.detail))?;
        let timeout = LEAST_RESTART_TIMEOUT.max(3 * since.elapsed());
        Ok((Restarts { launch, timeout, back_off: Duration::ZERO }, started))
    }

    /// Tries for ever, waiting twice as long each time.
    pub async fn restart(&self, restarts: &mut Restarts) -> Started {
        loop {
            sleep(restarts.back_off).await;
            restarts.back_off = (restarts.back_off * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF);
            let fault = match timeout(restarts.timeout, self.start(&mut restarts.launch)).await {
                Ok(Ok(started)) => return started,
                Ok(Err(fault)) => fault,
                Err(_) => {
                    let detail = format!("the model did not load in {:.0?}", restarts.timeout);
                    convert::fault(FaultKind::Hang, detail)
                }
            };
            self.report.fault(&fault);
        }
    }

    async fn start(&self, launch: &mut Launch) -> Result<Started, Fault> {
        let failed =
            |error| convert::fault(FaultKind::Crash, format!("cannot start an engine: {error}"));
        let mut process = EngineProcess::spawn().map_err(failed)?;
        process.pipe.send(launch).map_err(failed)?;
        self.report.update(|status| status.engine_pid = process.pid());
        loop {
            match process.pipe.receive().await {
                Ok(FromEngine::Read(contents)) => {
                    let hash = contents.hash.clone();
                    self.contents.send_replace(Some(contents.into()));
                    self.report.update(|status| status.content_hash = hash);
                }
                Ok(FromEngine::Ready(ready)) => {
                    // Under `auto`, a GPU that has fallen off the bus must not become the CPU.
                    launch.options.device = ready.choice;
                    return Ok(Started { process, session: self.announce(*ready, launch) });
                }
                Ok(FromEngine::CannotLoad(failure)) => return Err(convert::load_failure(&failure)),
                Ok(_) => {}
                Err(error) => return Err(process.crash(error).await),
            }
        }
    }

    fn announce(&self, ready: Ready, launch: &Launch) -> Session {
        let mut session = Session::new(ready.clone());
        self.report.update(|status| {
            status.set_state(ModelState::Ready);
            status.plan_hash = ready.plan_hash.to_string();
            status.context = u32::try_from(ready.limits.capacity.context).unwrap_or(u32::MAX);
            status.device = Some(convert::device(&ready.device));
            status.kernels = convert::kernels(&ready.device, &launch.options.flags);
            status.load = Some(session.report_load());
            info!(model = ?status.name, context = status.context, plan = %status.plan_hash, "loaded");
        });
        session
    }
}
