//! New flags, which to a llama-server are a drain and a restart.

use std::time::Duration;

use tokio::time::Instant;
use tracing::info;

use super::{Lane, News};
use crate::Failure;
use crate::marks::Witness;
use crate::process::Servers;
use crate::slots::Slots;

impl Lane {
    pub(super) async fn bind(&mut self, tell: &mut impl FnMut(News)) -> Result<(), Failure> {
        let (Some(&(_, deadline)), Some((flags, _))) =
            (self.bindings.first(), self.bindings.last())
        else {
            return Ok(());
        };
        let (flags, list) = (flags.clone(), self.setup.disabled(flags));
        if list != self.setup.disabled(&self.flags) {
            if !self.running.is_empty() && Instant::now() < deadline {
                return Ok(());
            }
            for id in Vec::from_iter(self.running.keys().copied()) {
                let unfinished = self.unseat(id).map(|request| (id, request));
                self.waiting.extend(unfinished);
            }
            // These tokens were drawn under the old plan.
            tell(self.progress());
            info!(disabled = list.as_deref().unwrap_or(""), "restarting llama-server");
            self.servers.end().await;
            self.servers =
                Servers::start(&self.setup, &flags, &self.lexicon, self.step_timeout).await?;
            (self.slots, self.witness) = (Slots::new(self.setup.slots), Witness::default());
            self.silence = Duration::ZERO;
        }
        self.flags = flags;
        self.bindings.drain(..).for_each(|_| tell(News::Bound(self.setup.plan_hash(&self.flags))));
        Ok(())
    }
}
