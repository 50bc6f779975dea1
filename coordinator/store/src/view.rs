//! A store's records at one moment, and changes drafted against them.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::{decode, encode};
use crate::{Change, Entry, Revision, StoreError, Term};

/// By default etcd takes 128 operations and 1.5 MiB in a transaction. Both stores keep to these.
pub const MOST_CHANGES: usize = 100;
pub const MOST_BYTES: usize = 1 << 20;

/// It never changes, and a clone shares its memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct View(Arc<BTreeMap<String, Stored>>);

#[derive(Clone, Debug, Eq)]
struct Stored {
    revision: Revision,
    value: Arc<[u8]>,
}

/// Changes that will be made together or not at all. Reading it shows them as made.
pub struct Edit {
    base: View,
    changes: BTreeMap<String, Option<Vec<u8>>>,
    term: Option<Term>,
    is_leaders: bool,
}

impl View {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        self.value(key).map(|value| decode(key, value)).transpose()
    }

    /// The records whose keys begin with `prefix`, in order, each with the rest of its key.
    pub fn list<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>, StoreError> {
        decode_all(prefix, self.under(prefix).map(|(key, stored)| (key, &*stored.value)))
    }

    /// The whole keys that begin with `prefix`, in order.
    pub fn keys<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, Revision)> {
        self.under(prefix).map(|(key, stored)| (key, stored.revision))
    }

    pub fn revision(&self, key: &str) -> Option<Revision> {
        self.0.get(key).map(|stored| stored.revision)
    }

    /// Whether any record whose key begins with `prefix` has been made, changed or deleted.
    pub fn differs(&self, other: &Self, prefix: &str) -> bool {
        !self.under(prefix).eq(other.under(prefix))
    }

    pub(crate) fn value(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(|stored| &*stored.value)
    }

    pub(crate) fn newest(&self) -> Revision {
        self.keys("").map(|(_, revision)| revision).max().unwrap_or_default()
    }

    /// `None` if the entries leave out a value that this does not have either.
    pub(crate) fn after_reading(&self, entries: Vec<Entry>) -> Option<Self> {
        let complete = |Entry { key, revision, value }| {
            let stored = match value {
                Some(value) => Stored { revision, value: value.into() },
                None => self.0.get(&key).filter(|known| known.revision == revision)?.clone(),
            };
            Some((key, stored))
        };
        Some(Self(Arc::new(entries.into_iter().map(complete).collect::<Option<_>>()?)))
    }

    pub(crate) fn after_writing(&self, changes: Vec<Change>, revision: Revision) -> Self {
        let mut records = BTreeMap::clone(&self.0);
        for Change { key, value, .. } in changes {
            match value {
                Some(value) => records.insert(key, Stored { revision, value: value.into() }),
                None => records.remove(&key),
            };
        }
        Self(Arc::new(records))
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Stored)> {
        let from_there = self.0.range::<str, _>((Included(prefix), Unbounded));
        from_there.map_while(move |(key, it)| key.starts_with(prefix).then_some((&**key, it)))
    }
}

/// Views of one store share nearly all their values, which then need no comparing.
impl PartialEq for Stored {
    fn eq(&self, other: &Self) -> bool {
        self.revision == other.revision
            && (Arc::ptr_eq(&self.value, &other.value) || self.value == other.value)
    }
}

impl Edit {
    pub(crate) fn new(base: View, term: Option<Term>) -> Self {
        Self { base, changes: BTreeMap::new(), term, is_leaders: false }
    }

    /// The records without these changes.
    pub fn base(&self) -> &View {
        &self.base
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, StoreError> {
        let value = self.changes.get(key).map_or_else(|| self.base.value(key), Option::as_deref);
        value.map(|value| decode(key, value)).transpose()
    }

    /// As [`View::list`].
    pub fn list<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, T)>, StoreError> {
        let mut values: BTreeMap<_, _> =
            self.base.under(prefix).map(|(key, stored)| (key, Some(&*stored.value))).collect();
        let changed = self.changes.iter().filter(|(key, _)| key.starts_with(prefix));
        values.extend(changed.map(|(key, value)| (key.as_str(), value.as_deref())));
        decode_all(prefix, values.into_iter().filter_map(|(key, value)| Some((key, value?))))
    }

    pub fn put(&mut self, key: &str, record: &impl Serialize) -> Result<(), StoreError> {
        encode(key, record).map(|value| self.set(key, Some(value)))
    }

    pub fn delete(&mut self, key: &str) {
        self.set(key, None);
    }

    /// Has the changes made only if this coordinator leads at the moment when they are stored.
    pub fn as_leader(&mut self) -> Result<(), StoreError> {
        self.is_leaders = true;
        self.term.map(drop).ok_or(StoreError::NotLeader)
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Whether a long job should stop here, and go on in another edit.
    pub fn is_half_full(&self) -> bool {
        self.changes.len() >= MOST_CHANGES / 2 || self.bytes() >= MOST_BYTES / 2
    }

    pub(crate) fn set(&mut self, key: &str, value: Option<Vec<u8>>) {
        match self.base.value(key) == value.as_deref() {
            true => self.changes.remove(key),
            false => self.changes.insert(key.into(), value),
        };
    }

    pub(crate) fn into_swap(self) -> Result<(Vec<Change>, Option<Term>), StoreError> {
        let (records, bytes) = (self.changes.len(), self.bytes());
        if records > MOST_CHANGES || bytes > MOST_BYTES {
            return Err(StoreError::TooLarge { records, bytes });
        }
        let change =
            |(key, value): (String, _)| Change { expected: self.base.revision(&key), key, value };
        Ok((self.changes.into_iter().map(change).collect(), self.term.filter(|_| self.is_leaders)))
    }

    fn bytes(&self) -> usize {
        self.changes.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len)).sum()
    }
}

/// An edit that will never be stored, for code that reads either.
impl From<&View> for Edit {
    fn from(view: &View) -> Self {
        Self::new(view.clone(), None)
    }
}

fn decode_all<'a, T: DeserializeOwned>(
    prefix: &str,
    values: impl Iterator<Item = (&'a str, &'a [u8])>,
) -> Result<Vec<(String, T)>, StoreError> {
    values.map(|(key, value)| Ok((key[prefix.len()..].to_owned(), decode(key, value)?))).collect()
}
