//! Where an engine's time goes, so that the cost of checking it can be seen.

use std::time::Duration;

use lazaret_engine::{RequestId, StepTime};
use lazaret_proto::Work;
use tokio::time::Instant;

/// Whom a row of a step is for.
#[derive(Clone, Copy)]
pub(crate) enum Account {
    Clients,
    Audits,
    Canaries,
    /// Experiments and qualification.
    Trials,
}

pub(crate) struct Cost {
    since: Instant,
    spent: [Duration; 4],
}

impl Cost {
    pub fn new() -> Self {
        Self { since: Instant::now(), spent: Default::default() }
    }

    /// A step's time is shared out by rows. That overstates canaries, which mostly ride in steps
    /// that would have read the weights anyway.
    pub fn charge(&mut self, step: &StepTime, account: impl Fn(RequestId) -> Account) {
        let row = step.took.div_f64(step.rows().max(1) as f64);
        for (id, positions) in &step.spans {
            self.spent[account(*id) as usize] += row * positions.len() as u32;
        }
    }

    pub fn report(&self) -> Work {
        let [clients, audits, canaries, trials] = self.spent.map(|time| time.as_secs_f64());
        Work { elapsed: self.since.elapsed().as_secs_f64(), clients, audits, canaries, trials }
    }
}
