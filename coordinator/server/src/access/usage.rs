//! Each key's usage: counted in memory, and added to the store in batches that no request waits for.
//!
//! A write that got no answer may have been made. So a batch has a number, the record notes the
//! last number from each run of a coordinator, and the same batch can be sent any number of times.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use lazaret_store::{Edit, MOST_CHANGES, StoreError, View};
use serde::{Deserialize, Serialize};

use super::{Access, lock};

pub(super) const USAGE: &str = "usage/";

/// Far more than there are coordinators at one time.
const MOST_RUNS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyUsage {
    pub requests: u64,
    /// Requests that a limit refused, which are not among the others.
    pub limited: u64,
    pub prompt_tokens: u64,
    /// Those of the prompts' tokens that were found in a cache.
    pub cached_tokens: u64,
    pub completion_tokens: u64,
    pub last_used_unix_seconds: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct UsageRecord {
    total: KeyUsage,
    /// Each run with the number of its last batch, the latest to write first.
    runs: VecDeque<(u64, u64)>,
}

#[derive(Default)]
pub(super) struct Meter {
    fresh: KeyUsage,
    /// On its way to the store, and no longer added to.
    sealed: Option<Batch>,
    batches: u64,
}

#[derive(Clone, Copy)]
struct Batch {
    number: u64,
    usage: KeyUsage,
}

impl KeyUsage {
    fn plus(self, more: Self) -> Self {
        Self {
            requests: self.requests.saturating_add(more.requests),
            limited: self.limited.saturating_add(more.limited),
            prompt_tokens: self.prompt_tokens.saturating_add(more.prompt_tokens),
            cached_tokens: self.cached_tokens.saturating_add(more.cached_tokens),
            completion_tokens: self.completion_tokens.saturating_add(more.completion_tokens),
            last_used_unix_seconds: self.last_used_unix_seconds.max(more.last_used_unix_seconds),
        }
    }
}

impl UsageRecord {
    fn add(&mut self, run: u64, batch: Batch) {
        if self.runs.iter().any(|&(known, number)| known == run && number >= batch.number) {
            return;
        }
        self.total = self.total.plus(batch.usage);
        self.runs.retain(|&(known, _)| known != run);
        self.runs.push_front((run, batch.number));
        self.runs.truncate(MOST_RUNS);
    }
}

impl Meter {
    pub fn add(&mut self, more: KeyUsage) {
        self.fresh = self.fresh.plus(more);
    }

    fn seal(&mut self) {
        if self.sealed.is_none() && self.fresh != KeyUsage::default() {
            self.batches += 1;
            let usage = std::mem::take(&mut self.fresh);
            self.sealed = Some(Batch { number: self.batches, usage });
        }
    }
}

impl Access {
    /// Never returns. A failure is only a delay, and the keeper of the other records reports it.
    pub async fn keep_usage(self: Arc<Self>) {
        loop {
            tokio::time::sleep(self.settings.usage_interval).await;
            let _ = self.save_usage().await;
        }
    }

    pub async fn save_usage(&self) -> Result<(), StoreError> {
        self.store_sealed().await?;
        self.keyring().accounts.values().for_each(|account| lock(&account.meter).seal());
        self.store_sealed().await
    }

    /// What is stored, with what this coordinator has counted since.
    pub(super) fn usage_of(&self, name: &str) -> Result<KeyUsage, StoreError> {
        let keyring = self.keyring();
        // While this is held, a batch cannot leave the meter for a newer view than the one read.
        let meter = keyring.accounts.get(name).map(|account| lock(&account.meter));
        let mut record = stored(&self.roster.ledger.view(), name)?;
        let Some(meter) = meter else { return Ok(record.total) };
        meter.sealed.into_iter().for_each(|batch| record.add(self.run, batch));
        Ok(record.total.plus(meter.fresh))
    }

    async fn store_sealed(&self) -> Result<(), StoreError> {
        let keyring = self.keyring();
        let due: Vec<_> = (keyring.accounts.iter())
            .filter_map(|(name, account)| Some((name, account, lock(&account.meter).sealed?)))
            .collect();
        for some in due.chunks(MOST_CHANGES) {
            let draft = |edit: &mut Edit| {
                some.iter().try_for_each(|(name, _, batch)| {
                    let mut record = stored(edit.base(), name)?;
                    record.add(self.run, *batch);
                    edit.put(&format!("{USAGE}{name}"), &record)
                })
            };
            self.roster.ledger.update(draft).await?;
            for (_, account, batch) in some {
                lock(&account.meter).sealed.take_if(|sealed| sealed.number == batch.number);
            }
        }
        Ok(())
    }
}

/// It has 53 bits, so that a tool which reads an export's numbers as floats keeps it.
pub(super) fn draw_run() -> u64 {
    RandomState::new().hash_one(()) >> 11
}

fn stored(view: &View, name: &str) -> Result<UsageRecord, StoreError> {
    Ok(view.get(&format!("{USAGE}{name}"))?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_counts_once_however_often_and_late_it_is_sent() {
        let mut record = UsageRecord::default();
        let usage = KeyUsage { requests: 1, ..KeyUsage::default() };
        for (run, number) in [(7, 1), (7, 1), (8, 1), (7, 1), (7, 2), (7, 1), (8, 1)] {
            record.add(run, Batch { number, usage });
        }
        assert_eq!(record.total.requests, 3);
    }
}
