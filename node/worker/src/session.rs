//! The requests on one running engine, and the watch that is kept on it.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use lazaret_backend::Fault;
use lazaret_engine::{Event, Load, Refusal, RequestId, Settings};
use lazaret_proto::generate_reply::End;

use crate::answer::{Order, Update, Updates};
use crate::convert;
use crate::messages::{Ready, ToEngine};
use crate::pipe::Pipe;

/// How often a busy engine's load is reported, and its silence counted.
pub(crate) const TICK: Duration = Duration::from_millis(250);

/// An engine that is waiting for its device reports a hang itself, and is given time to.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Session {
    ready: Ready,
    answers: HashMap<RequestId, Updates>,
    load: Load,
    reported: Load,
    /// Counted in ticks and not by the clock, so that a pause of the node itself is no hang.
    silence: Duration,
    finished_any: bool,
}

impl Session {
    pub fn new(ready: Ready) -> Self {
        let load = Load { available_pages: ready.limits.capacity.pages, ..Load::default() };
        let (answers, silence) = (HashMap::new(), Duration::ZERO);
        Self { ready, answers, load, reported: load, silence, finished_any: false }
    }

    pub fn take_order(&mut self, order: Order, pipe: &mut Pipe) -> io::Result<()> {
        match order {
            // Refusing here, and not in the engine, spares the coordinator the wait for a step.
            Order::Generate(_, _, updates) if self.answers.len() >= Settings::default().queue => {
                updates
                    .send(Update::End(convert::refusal(&Refusal::QueueFull(self.answers.len()))));
                Ok(())
            }
            Order::Generate(id, request, updates) => {
                updates.send(Update::Queued { plan_hash: self.ready.plan_hash.to_string() });
                self.answers.insert(id, updates);
                pipe.send(&ToEngine::Add(id, *request))
            }
            Order::Cancel(id) => match self.answers.remove(&id) {
                Some(_) => pipe.send(&ToEngine::Cancel(id)),
                None => Ok(()),
            },
        }
    }

    pub fn take_progress(&mut self, events: Vec<(RequestId, Event)>, load: Load) {
        (self.load, self.silence) = (load, Duration::ZERO);
        for (id, event) in events {
            self.finished_any |= matches!(event, Event::Finished(_));
            match (convert::update(event), self.answers.get(&id)) {
                (Update::End(end), _) => self.end(id, end),
                (update, Some(updates)) => updates.send(update),
                (_, None) => {}
            }
        }
    }

    pub fn end(&mut self, id: RequestId, end: End) {
        if let Some(updates) = self.answers.remove(&id) {
            updates.send(Update::End(end));
        }
    }

    pub fn end_all(&mut self, end: &End) {
        self.answers.drain().for_each(|(_, updates)| updates.send(Update::End(end.clone())));
    }

    pub fn has_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    pub fn finished_any(&self) -> bool {
        self.finished_any
    }

    /// An idle node sets no timer.
    pub fn needs_ticks(&self) -> bool {
        self.is_busy() || self.load != self.reported
    }

    /// The hangs found here are those that the engine cannot report: it is frozen, or stuck in a
    /// call that has no time limit.
    pub fn tick(&mut self) -> Result<(), Fault> {
        self.silence = if self.is_busy() { self.silence + TICK } else { Duration::ZERO };
        match self.silence > self.ready.step_timeout.saturating_add(GRACE) {
            true => Err(Fault::Hang(self.ready.step_timeout)),
            false => Ok(()),
        }
    }

    pub fn report_load(&mut self) -> lazaret_proto::Load {
        self.reported = self.load;
        convert::load(self.load, &self.ready.limits)
    }

    /// A request that was cancelled still counts until the engine has said that it is gone.
    fn is_busy(&self) -> bool {
        self.has_answers() || self.load.running + self.load.waiting > 0
    }
}
