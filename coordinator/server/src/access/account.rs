//! What one coordinator knows of a key's use: its limiter, and the usage that is not yet stored.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use lazaret_api::Usage;
use lazaret_fleet::{Exceeded, Limiter, Quota};

use super::usage::Meter;
use super::{KeyUsage, lock};
use crate::coordinator::unix_seconds;

pub(super) struct Account {
    opened: Instant,
    limiter: Mutex<Limiter>,
    pub meter: Mutex<Meter>,
}

/// A place among a key's running requests. Dropping it frees the place.
pub(super) struct Permit(Arc<Account>);

impl Default for Account {
    fn default() -> Self {
        Self { opened: Instant::now(), limiter: Mutex::default(), meter: Mutex::default() }
    }
}

impl Account {
    pub fn admit(self: &Arc<Self>, quota: Quota) -> Result<Permit, Exceeded> {
        let verdict = lock(&self.limiter).begin(quota, self.opened.elapsed());
        lock(&self.meter).add(KeyUsage {
            requests: verdict.is_ok().into(),
            limited: verdict.is_err().into(),
            last_used_unix_seconds: Some(unix_seconds()),
            ..KeyUsage::default()
        });
        verdict.map(|()| Permit(self.clone()))
    }

    pub fn charge(&self, usage: &Usage, quota: Quota) {
        let [prompt_tokens, cached_tokens, completion_tokens] =
            [usage.prompt_tokens, usage.cached_tokens, usage.completion_tokens].map(u64::from);
        lock(&self.limiter).spend(prompt_tokens + completion_tokens, quota, self.opened.elapsed());
        let tokens =
            KeyUsage { prompt_tokens, cached_tokens, completion_tokens, ..KeyUsage::default() };
        lock(&self.meter).add(tokens);
    }

    pub fn running(&self) -> u32 {
        lock(&self.limiter).running()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        lock(&self.0.limiter).end();
    }
}
