//! Telling when the servers have failed, and why.

use std::time::Duration;

use super::{Lane, TICK};
use crate::marks::Mark;
use crate::process::Sign;
use crate::{Cause, Failure};

impl Lane {
    pub(super) async fn tick(&mut self) -> Result<(), Failure> {
        if self.witness.is_in_doubt() {
            let mut quoted = self.quotations();
            quoted.extend(self.running.values().flat_map(|it| self.witness.left_in(it.slot)));
            self.witness.weigh(&quoted).map_or(Ok(()), |mark| Err(mark.failure()))?;
        }
        let is_called = self.running.values().any(|running| !running.is_compiling);
        self.silence = if is_called { self.silence + TICK } else { Duration::ZERO };
        if self.silence <= self.step_timeout {
            return Ok(());
        }
        let hang = format!("llama-server made no progress in {:?}", self.step_timeout);
        Err(self.inquest(None, Cause::Hang.with(hang)).await)
    }

    fn quotations(&self) -> Vec<Mark> {
        self.running.values().flat_map(|it| self.lexicon.quotations(&it.request)).collect()
    }

    pub(super) async fn inquest(&mut self, sign: Option<Sign>, symptom: Failure) -> Failure {
        let signs = self.witness.testify().into_iter().map(Sign::Mark).chain(sign).collect();
        let quoted = self.quotations();
        self.servers.inquest(signs, symptom, |mark| !quoted.contains(&mark)).await
    }
}
