//! Keeps one model's engine at work: relays its requests, and replaces it when it fails.

use std::time::Duration;

use lazaret_proto::Fault;
use lazaret_proto::generate_reply::End;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::answer::{Order, Update};
use crate::messages::FromEngine;
use crate::report::Report;
use crate::session::TICK;
use crate::starter::{LONGEST_BACK_OFF, Started, Starter};
use crate::{Config, NodeError, convert};

pub(crate) struct Supervisor {
    pub orders: UnboundedReceiver<Order>,
    pub stopping: watch::Receiver<bool>,
}

impl Supervisor {
    /// Ends when the first load fails, or when the node is stopping and no answer is left.
    pub async fn run(mut self, starter: Starter, config: Config) -> Result<(), NodeError> {
        let Some(first) = self.while_not_ready(starter.first_start(&config)).await else {
            return Ok(());
        };
        let (mut restarts, mut engine) = first?;
        loop {
            let since = Instant::now();
            let Err(fault) = self.relay(&mut engine, &starter.report).await else {
                engine.process.end().await;
                return Ok(());
            };
            // The status goes first, so that a coordinator does not send the answers back here.
            starter.report.fault(&fault);
            engine.session.end_all(&End::Fault(fault));
            if engine.session.finished_any() || since.elapsed() > LONGEST_BACK_OFF {
                restarts.back_off = Duration::ZERO;
            }
            let restart = async {
                engine.process.end().await;
                starter.restart(&mut restarts).await
            };
            match self.while_not_ready(restart).await {
                Some(restarted) => engine = restarted,
                None => return Ok(()),
            }
        }
    }

    /// Refuses requests until `work` is done. None if the node stops first.
    async fn while_not_ready<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Some(done),
                _ = self.stopping.wait_for(|&stopping| stopping) => return None,
                Some(order) = self.orders.recv() => if let Order::Generate(_, _, updates) = order {
                    updates.send(Update::End(convert::not_ready("its engine is not running")));
                },
            }
        }
    }

    async fn relay(&mut self, engine: &mut Started, report: &Report) -> Result<(), Fault> {
        let Started { process, session } = engine;
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                message = process.pipe.receive() => message.map(Some),
                Some(order) = self.orders.recv() => {
                    session.take_order(order, &mut process.pipe).map(|()| None)
                }
                _ = ticks.tick(), if session.needs_ticks() => {
                    session.tick().map_err(|hang| convert::engine_fault(&hang.into()))?;
                    report.update(|status| status.load = Some(session.report_load()));
                    Ok(None)
                }
                _ = self.stopping.wait_for(|&stopping| stopping), if !session.has_answers() => {
                    return Ok(());
                }
            };
            match event {
                Ok(Some(FromEngine::Progress(events, load))) => session.take_progress(events, load),
                Ok(Some(FromEngine::Refused(id, why))) => session.end(id, convert::refusal(&why)),
                Ok(Some(FromEngine::Failed(fault))) => return Err(convert::engine_fault(&fault)),
                Ok(_) => {}
                Err(error) => return Err(process.crash(error).await),
            }
        }
    }
}
