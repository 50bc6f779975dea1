//! Copies what must outlast a restart into the store, behind everything else: no request waits for
//! it. A node keeps an incident until it is here, and a command waits until its change is.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use lazaret_fleet::{Blame, Memory};
use lazaret_store::{Change, Entry, Revision, Store, StoreError, decode, encode};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Roster;
use super::archive::Archive;

const HOLDS: &str = "holds/";
const BLAMES: &str = "blames/";
const INCIDENTS: &str = "incidents/";
const GENERATION: &str = "generation";
const MODELS: &str = "models";

/// For changes that nobody waits for, and for trying again.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Asks for a save, and may be told how it went.
pub(super) type Errand = oneshot::Sender<Result<(), String>>;

pub(crate) struct Keeper {
    store: Box<dyn Store>,
    /// Of every entry in the store.
    revisions: BTreeMap<String, Revision>,
    /// The fleet's memory as the store has it. `None` if a write may or may not have happened.
    saved: Option<BTreeMap<String, Vec<u8>>>,
    errands: mpsc::UnboundedReceiver<Errand>,
}

/// All that a roster begins with.
pub(crate) struct Inheritance {
    pub(super) memory: Memory,
    pub(super) archive: Archive,
    pub(super) errands: mpsc::UnboundedSender<Errand>,
}

impl Keeper {
    pub async fn open(store: Box<dyn Store>) -> Result<(Self, Inheritance), StoreError> {
        let entries = store.list("").await?;
        let (mut memory, mut incidents) = (Memory::default(), Vec::new());
        for entry in &entries {
            match entry.key.split_at(entry.key.find('/').map_or(0, |slash| slash + 1)) {
                (HOLDS, name) => {
                    let damaged = |cause: lazaret_fleet::NameError| StoreError::Damaged {
                        key: entry.key.clone(),
                        cause: cause.to_string(),
                    };
                    memory.holds.insert(name.parse().map_err(damaged)?, decode(entry)?);
                }
                (BLAMES, _) => memory.blames.push(decode(entry)?),
                (INCIDENTS, _) => incidents.push(decode(entry)?),
                ("", GENERATION) => memory.generation = decode(entry)?,
                ("", MODELS) => memory.models = decode(entry)?,
                // A newer version's, which is left as it is.
                _ => {}
            }
        }
        let (sender, errands) = mpsc::unbounded_channel();
        let saved = Some(records(&memory)?);
        let keeper = Self { store, revisions: revisions(entries), saved, errands };
        Ok((keeper, Inheritance { memory, archive: Archive::restore(incidents), errands: sender }))
    }

    pub async fn run(mut self, roster: Arc<Roster>) {
        let mut last_outcome = Ok(());
        loop {
            let mut errands = Vec::new();
            let _ = timeout(LONGEST_PAUSE, self.errands.recv_many(&mut errands, usize::MAX)).await;
            let outcome = self.save(&roster).await.map_err(|error| error.to_string());
            match &outcome {
                _ if outcome == last_outcome => {}
                Err(why) => tracing::error!("changes are in force but not stored: {why}"),
                Ok(()) => tracing::info!("the store has caught up"),
            }
            errands.into_iter().for_each(|errand| drop(errand.send(outcome.clone())));
            last_outcome = outcome;
        }
    }

    async fn save(&mut self, roster: &Roster) -> Result<(), StoreError> {
        let saved = match self.saved.take() {
            Some(saved) => saved,
            None => {
                self.revisions = revisions(self.store.list("").await?);
                BTreeMap::new()
            }
        };
        let (memory, incidents, expired) = {
            let state = roster.lock();
            let ids = self.revisions.keys().filter_map(|key| key.strip_prefix(INCIDENTS));
            let expired = ids.filter(|id| state.archive.get(id).is_none());
            let expired: Vec<_> = expired.map(|id| format!("{INCIDENTS}{id}")).collect();
            (state.fleet.memory(), state.archive.unstored(), expired)
        };
        let wanted = records(&memory)?;
        let is_withdrawn = |key: &&String| {
            (key.starts_with(HOLDS) || key.starts_with(BLAMES)) && !wanted.contains_key(*key)
        };
        let deleted = self.revisions.keys().filter(is_withdrawn).cloned().chain(expired);
        let mut values: Vec<_> = deleted.map(|key| (key, None)).collect();
        let changed = wanted.iter().filter(|(key, value)| saved.get(*key) != Some(value));
        values.extend(changed.map(|(key, value)| (key.clone(), Some(value.clone()))));
        for incident in &incidents {
            let key = format!("{INCIDENTS}{}", incident.summary.id);
            let value = encode(&key, &**incident)?;
            values.push((key, Some(value)));
        }
        self.write(values).await?;
        self.saved = Some(wanted);
        if !incidents.is_empty() {
            let mut state = roster.lock();
            incidents.iter().for_each(|incident| state.archive.note_stored(incident));
            state.review_orders();
        }
        Ok(())
    }

    /// In one swap, so that a verdict and the rule that follows from it are stored together.
    async fn write(&mut self, values: Vec<(String, Option<Vec<u8>>)>) -> Result<(), StoreError> {
        if values.is_empty() {
            return Ok(());
        }
        let keys: Vec<_> =
            values.iter().map(|(key, value)| (key.clone(), value.is_some())).collect();
        let change =
            |(key, value)| Change { expected: self.revisions.get(&key).copied(), key, value };
        let revision = self.store.swap(values.into_iter().map(change).collect()).await?;
        for (key, exists) in keys {
            match exists {
                true => self.revisions.insert(key, revision),
                false => self.revisions.remove(&key),
            };
        }
        Ok(())
    }
}

fn revisions(entries: Vec<Entry>) -> BTreeMap<String, Revision> {
    entries.into_iter().map(|entry| (entry.key, entry.revision)).collect()
}

fn records(memory: &Memory) -> Result<BTreeMap<String, Vec<u8>>, StoreError> {
    fn record(key: String, value: &impl serde::Serialize) -> Result<(String, Vec<u8>), StoreError> {
        encode(&key, value).map(|bytes| (key, bytes))
    }
    // As JSON, since a model's name and a class may hold slashes.
    let subject = |it: &Blame| serde_json::json!([it.model, it.class, it.kernel]);
    let holds = memory.holds.iter().map(|(name, hold)| record(format!("{HOLDS}{name}"), hold));
    let blames = memory.blames.iter().map(|it| record(format!("{BLAMES}{}", subject(it)), it));
    let rest =
        [record(GENERATION.into(), &memory.generation), record(MODELS.into(), &memory.models)];
    holds.chain(blames).chain(rest).collect()
}
