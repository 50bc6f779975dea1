//! A store's records as one document, to keep or to move to another store.

use std::sync::Arc;
use std::time::Duration;

use lazaret_store::{Edit, Embedded, FORMAT, Ledger, Store, StoreError, View};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::admission;
use crate::nodes::records::{GENERATIONS, is_history, is_upkeep};
use crate::nodes::{Patience, Roster};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_KEY: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backup {
    pub format: u32,
    /// In the order in which they were last written, which is the order in which history is cut.
    pub records: Map<String, Value>,
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the backup cannot be imported, and nothing was changed: {0}")]
    Invalid(String),
    #[error(
        "the store at {place} has records that the backup does not, such as {key:?}, so nothing \
         was changed: export them, and then give --replace"
    )]
    Occupied { place: String, key: String },
    #[error("the import stopped part of the way, and the same command will finish it: {0}")]
    Interrupted(StoreError),
}

/// Opens a store without a coordinator.
pub async fn open_ledger(store: Arc<dyn Store>) -> Result<Ledger, StoreError> {
    Ledger::open(store, TIME_LIMIT).await
}

impl Backup {
    pub fn parse(file: &[u8]) -> Result<Self, BackupError> {
        // Some editors begin a file with a byte order mark.
        let json = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        serde_json::from_slice(json).map_err(|error| {
            let why = error.to_string().replace(char::is_control, " ");
            BackupError::Invalid(format!("it is not what `lazaret store export` writes: {why}"))
        })
    }

    pub fn of(view: &View) -> Result<Self, StoreError> {
        let mut keys: Vec<_> = view.keys("").filter(|(key, _)| *key != Ledger::HEAD).collect();
        keys.sort_by_key(|(_, revision)| *revision);
        let record = |(key, _): (&str, _)| Ok((key.into(), view.get(key)?.unwrap_or_default()));
        let records = keys.into_iter().map(record).collect::<Result<_, StoreError>>()?;
        Ok(Self { format: FORMAT, records })
    }

    /// Makes the store's records these. Unless `may_replace`, it only adds.
    pub async fn restore(&self, ledger: &Ledger, may_replace: bool) -> Result<(), BackupError> {
        self.check().await?;
        let present = Self::of(&ledger.refresh().await?);
        if !may_replace {
            let present = present?.records;
            let is_at_risk = |(key, record): &(&String, &Value)| {
                let is_spare = is_upkeep(key) || admission::records::is_unused(key, &present);
                !is_spare && self.records.get(*key) != Some(record)
            };
            if let Some((key, _)) = present.iter().find(is_at_risk) {
                return Err(BackupError::Occupied {
                    place: ledger.place().into(),
                    key: key.clone(),
                });
            }
        }
        self.write(ledger).await.map_err(BackupError::Interrupted)
    }

    /// Starts a coordinator's roster on a copy, which reads every record that this version knows.
    async fn check(&self) -> Result<(), BackupError> {
        let invalid = |why: String| Err(BackupError::Invalid(why));
        if self.format > FORMAT {
            let format = self.format;
            return invalid(format!(
                "it has format {format}, and this version reads up to {FORMAT}: upgrade Lazaret"
            ));
        }
        let is_key = |key: &str| (1..=LONGEST_KEY).contains(&key.len()) && key != Ledger::HEAD;
        if let Some(number) = self.records.keys().position(|key| !is_key(key)) {
            return invalid(format!("the key of record {} is not valid", number + 1));
        }
        let generation = |key| self.records.get(key).and_then(Value::as_u64);
        if GENERATIONS.into_iter().any(|key| generation(key) > Some(u64::MAX / 2)) {
            return invalid("its generation leaves no room to count on".into());
        }
        let copy =
            Ledger::open(Arc::new(Embedded::in_memory()?), Duration::from_secs(3600)).await?;
        let written = self.write(&copy).await;
        let read = written.and_then(|()| crate::access::check_records(&copy.view()));
        let read = read.and_then(|()| admission::records::check(&copy.view()));
        match read.and_then(|()| Roster::new(Patience::default(), 0.0, copy)) {
            Err(StoreError::Damaged { key, cause }) => invalid(format!(
                "the record {key:?} is damaged: {}",
                cause.replace(char::is_control, " ")
            )),
            Err(error) => invalid(error.to_string()),
            Ok(_) => Ok(()),
        }
    }

    /// It may take several transactions. The rules and then their generation go first, so that
    /// they reach a running fleet together if they fit in one. History follows.
    async fn write(&self, ledger: &Ledger) -> Result<(), StoreError> {
        let view = ledger.view();
        let surplus =
            view.keys("").map(|(key, _)| key).filter(|key| !self.records.contains_key(*key));
        let keys = surplus.chain(self.records.keys().map(String::as_str));
        let (history, rest): (Vec<_>, Vec<_>) = keys
            .filter(|key| *key != Ledger::HEAD && !GENERATIONS.contains(key))
            .partition(|key| is_history(key));
        for (mut left, has_rules) in [(rest.as_slice(), true), (history.as_slice(), false)] {
            loop {
                left = ledger.update(|edit| self.draft(edit, left, has_rules)).await?;
                if left.is_empty() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Gives the keys that did not fit.
    fn draft<'a>(
        &self,
        edit: &mut Edit,
        mut keys: &'a [&'a str],
        has_rules: bool,
    ) -> Result<&'a [&'a str], StoreError> {
        while let Some((key, rest)) = keys.split_first().filter(|_| !edit.is_half_full()) {
            match self.records.get(*key) {
                Some(record) => edit.put(key, record)?,
                None => edit.delete(key),
            }
            keys = rest;
        }
        // Nodes obey the highest generation that they are offered, so none may go back.
        for key in GENERATIONS.into_iter().filter(|_| has_rules && keys.is_empty()) {
            let present = edit.get::<u64>(key).ok().flatten();
            match (present.map(|it| it.saturating_add(1)), self.records.get(key)) {
                (Some(next), own) if own.and_then(Value::as_u64) < Some(next) => {
                    edit.put(key, &next)?
                }
                (_, Some(own)) => edit.put(key, own)?,
                (_, None) => edit.delete(key),
            }
        }
        Ok(keys)
    }
}
