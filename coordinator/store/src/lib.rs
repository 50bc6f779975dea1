//! What a coordinator must not forget, and what several coordinators share.
//!
//! A [`Store`] holds keys and values, changed by compare-and-swap, and names one leader:
//! [`Embedded`] in a file, and [`Etcd`] for several coordinators. A [`Ledger`] keeps a whole copy of
//! one in memory, so that nobody waits to read, and changes it by transactions over typed records.
//! The crate knows nothing of what is stored, and depends on nothing else in the workspace.

mod embedded;
mod error;
mod etcd;
mod format;
mod ledger;
mod view;

use std::fmt::Debug;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

pub use embedded::Embedded;
pub use error::StoreError;
pub use etcd::{Etcd, EtcdSettings, SettingsError};
pub use format::FORMAT;
pub use ledger::Ledger;
pub use view::{Edit, MOST_BYTES, MOST_CHANGES, View};

/// Counts a store's writes. Each entry has that of the write that last changed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub revision: Revision,
    /// `None` if the reader has it already.
    pub value: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    /// The revision that the entry must still have, or `None` if there must be no entry.
    pub expected: Option<Revision>,
    /// `None` deletes the entry.
    pub value: Option<Vec<u8>>,
}

/// One coordinator's time as the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term(pub i64);

/// The coordinators that use a store, as one of them last saw them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Company {
    /// Their addresses, the leader's first. A store that only one can use gives none.
    pub addresses: Vec<String>,
    /// Set while this one leads.
    pub term: Option<Term>,
}

pub type Pending<T> = BoxFuture<'static, Result<T, StoreError>>;

pub trait Store: Debug + Send + Sync {
    /// Where it is, for people.
    fn place(&self) -> &str;

    /// Every entry in order, as they stood at one moment. Only those changed after `known` have
    /// their values.
    fn read(&self, known: Revision) -> Pending<Vec<Entry>>;

    /// Makes all of the changes or none, and none if `term` is given and has ended. Once it has
    /// returned, they outlast a crash.
    fn swap(&self, changes: Vec<Change>, term: Option<Term>) -> Pending<Revision>;

    /// Rings when something may have changed. A watcher reads again, so it has no events to miss.
    fn watch(&self) -> watch::Receiver<()>;

    /// Counts the caller among the store's coordinators and keeps `company` up to date, until
    /// `leave` resolves.
    fn attend(
        &self,
        address: String,
        company: watch::Sender<Company>,
        leave: BoxFuture<'static, ()>,
    ) -> BoxFuture<'static, ()>;
}
