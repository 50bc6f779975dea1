//! A coordinator's request, from its arrival at a supervisor to its end.

use std::time::Duration;

use lazaret_engine::{Event, Request, RequestId};
use tokio::time::Instant;

use crate::answer::Updates;
use crate::convert;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Serve,
    Audit,
    /// It has been caught in faults, so no other request may run beside it.
    Alone,
}

pub(crate) struct Job {
    pub id: RequestId,
    /// The coordinator's name for it.
    pub request_id: String,
    pub purpose: Purpose,
    /// It gains each token drawn, so that it can be resumed, or run again in an experiment.
    pub request: Request,
    pub updates: Updates,
    pub waiting_since: Instant,
    /// The engine has begun its prompt and has yet to draw a token.
    in_prompt: bool,
    started: bool,
}

impl Job {
    pub fn new(
        id: RequestId,
        ticket: (String, Purpose),
        request: Request,
        updates: Updates,
    ) -> Self {
        let ((request_id, purpose), waiting_since) = (ticket, Instant::now());
        Self {
            id,
            request_id,
            purpose,
            request,
            updates,
            waiting_since,
            in_prompt: false,
            started: false,
        }
    }

    pub fn pass_on(&mut self, event: Event, step_took: Duration) {
        match &event {
            Event::Started { .. } => {
                self.in_prompt = true;
                // What it finds in the cache on resuming is its own work, and no news.
                if std::mem::replace(&mut self.started, true) {
                    return;
                }
            }
            Event::Token(sampled) => {
                self.request.generated.push(sampled.token);
                (self.in_prompt, self.request.scoring) = (false, None);
            }
            _ => {}
        }
        self.updates.send(convert::update(event, step_took));
    }

    /// A prompt that has begun is let finish, or a long one might never do so.
    pub fn can_be_suspended(&self) -> bool {
        !self.in_prompt && self.purpose != Purpose::Alone
    }

    pub fn suspended(self) -> Self {
        Self { waiting_since: Instant::now(), ..self }
    }
}
