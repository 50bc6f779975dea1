//! An engine that serves no client: that of `lazaret check`, or of the CPU reference.

use lazaret_backend::Flags;
use lazaret_check::qualify::Run;
use lazaret_engine::Request;
use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::messages::{Contents, FromEngine, Launch, Ready, ToEngine};
use crate::process::EngineProcess;
use crate::session::{Session, TICK};

/// After any error, it is only to be ended.
pub(crate) struct Solo {
    process: EngineProcess,
    session: Session,
    ticks: Interval,
}

impl Solo {
    /// `on_read` is called while the device is still loading.
    pub async fn start(
        launch: &Launch,
        mut on_read: impl FnMut(&Contents),
    ) -> Result<Self, String> {
        let mut process = EngineProcess::spawn().map_err(|error| error.to_string())?;
        process.pipe.send(launch).map_err(|error| error.to_string())?;
        let ready = loop {
            match process.pipe.receive().await {
                Ok(FromEngine::Read(contents)) => on_read(&contents),
                Ok(FromEngine::Ready(ready)) => break *ready,
                Ok(FromEngine::CannotLoad(failure)) => return Err(failure.to_string()),
                Ok(_) => {}
                Err(error) => return Err(process.crash(error).await.0.detail),
            }
        };
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self { process, session: Session::new(ready, launch.options.flags.clone()), ticks })
    }

    pub fn ready(&self) -> &Ready {
        &self.session.ready
    }

    /// The prefix cache outlasts a change of flags.
    pub async fn run(&mut self, flags: &Flags, requests: Vec<Request>) -> Result<Run, String> {
        if self.session.flags != *flags {
            let borrow = self.session.borrow(flags.clone());
            self.send_until(&borrow, |session| session.runs(flags)).await?;
        }
        let start = self.session.start_probes(requests);
        self.send_until(&start, |session| !session.has_probes()).await?;
        Ok(self.session.take_run())
    }

    pub async fn end(&mut self) {
        self.process.end().await;
    }

    async fn send_until(
        &mut self,
        message: &ToEngine,
        is_done: impl Fn(&Session) -> bool,
    ) -> Result<(), String> {
        let Self { process, session, ticks } = self;
        process.pipe.send(message).map_err(|error| error.to_string())?;
        while !is_done(session) {
            let message = tokio::select! {
                message = process.pipe.receive() => message,
                _ = ticks.tick() => {
                    session.tick().map_err(|hang| hang.to_string())?;
                    continue;
                }
            };
            match message {
                Ok(FromEngine::Progress(events, load, step)) => {
                    session.take_progress(events, load, step);
                }
                Ok(FromEngine::Dispatched(counts)) => session.take_dispatches(counts),
                Ok(FromEngine::Bound(plan)) => session.take_plan(plan),
                Ok(FromEngine::Refused(_, why)) => return Err(why.to_string()),
                Ok(FromEngine::LaneFailed(failure)) => return Err(failure.to_string()),
                Ok(FromEngine::Failed(fault)) => return Err(fault.to_string()),
                Ok(_) => {}
                Err(error) => return Err(process.crash(error).await.0.detail),
            }
        }
        Ok(())
    }
}
