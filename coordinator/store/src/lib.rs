//! What a coordinator must not forget: keys and values, changed by compare-and-swap.
//!
//! [`Store`] asks for no more than a replicated store can give, and [`Embedded`] gives it from one
//! file. The crate knows nothing of what is stored, and depends on nothing else in the workspace.

mod embedded;
mod format;

use futures_util::future::BoxFuture;
use tokio::sync::watch;

pub use embedded::Embedded;
pub use format::{FORMAT, decode, encode};

/// Counts a store's writes. Each entry has that of the write that last changed it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub revision: Revision,
    pub value: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub key: String,
    /// The revision that the entry must still have, or `None` if there must be no entry.
    pub expected: Option<Revision>,
    /// `None` deletes the entry.
    pub value: Option<Vec<u8>>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the record {0:?} was changed by another writer")]
    Conflict(String),
    #[error("another coordinator is using {0}: stop it, or choose another --data-dir")]
    InUse(String),
    #[error("cannot use the store at {place}: {cause}: mend that, or choose another --data-dir")]
    Failed { place: String, cause: String },
    #[error(
        "the record {key:?} has format {format}, and this version reads up to {FORMAT}: upgrade \
         Lazaret, or choose another --data-dir"
    )]
    TooNew { key: String, format: u32 },
    #[error("the record {key:?} is damaged ({cause}): choose another --data-dir")]
    Damaged { key: String, cause: String },
}

pub trait Store: Send + Sync {
    /// The entries whose keys begin with `prefix`, in order, as they stood at one moment.
    fn list(&self, prefix: &str) -> BoxFuture<'static, Result<Vec<Entry>, StoreError>>;

    /// Makes all of the changes or none. Once it has returned, they outlast a crash.
    fn swap(&self, changes: Vec<Change>) -> BoxFuture<'static, Result<Revision, StoreError>>;

    /// The latest revision. A watcher lists again when it moves, so it has no events to miss.
    fn watch(&self) -> watch::Receiver<Revision>;
}
