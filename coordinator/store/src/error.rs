//! What can go wrong with a store, in words for the operator.

use crate::{FORMAT, MOST_BYTES, MOST_CHANGES};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("other writers kept changing the store, so nothing was changed: try again")]
    Conflict,
    #[error("this coordinator is not the leader")]
    NotLeader,
    #[error("another coordinator is using {0}: stop it, or choose another --data-dir")]
    InUse(String),
    #[error("cannot use the store at {place}: {cause}: mend that, or choose another --data-dir")]
    Failed { place: String, cause: String },
    #[error(
        "cannot reach the store at {place}: {cause}: start it, or check --etcd and the certificates"
    )]
    Absent { place: String, cause: String },
    #[error(
        "the store at {place} is out of reach ({cause}), so nothing was changed: try again when it \
         is back"
    )]
    Unreachable { place: String, cause: String },
    #[error(
        "the store at {place} stopped answering ({cause}), so the change may or may not have been \
         made: look when it is back"
    )]
    Uncertain { place: String, cause: String },
    #[error(
        "the store at {place} has lost all its records: put this coordinator's copy back with \
         `lazaret store export | lazaret store import - --etcd URL`, or restart it to begin afresh"
    )]
    Emptied { place: String },
    #[error("etcd at {place} refused: {cause}: {advice}")]
    Refused { place: String, cause: String, advice: &'static str },
    #[error(
        "a change of {records} records and {bytes} bytes is more than the store takes at once \
         ({MOST_CHANGES} and {MOST_BYTES}): make it in parts"
    )]
    TooLarge { records: usize, bytes: usize },
    #[error(
        "the record {key:?} has format {format}, and this version reads up to {FORMAT}: upgrade \
         Lazaret, or choose another store"
    )]
    TooNew { key: String, format: u32 },
    #[error("the record {key:?} is damaged ({cause}): import a backup, or choose another store")]
    Damaged { key: String, cause: String },
}

impl StoreError {
    /// Without what follows from it for a change.
    pub fn cause(&self) -> String {
        match self {
            Self::Unreachable { cause, .. } | Self::Failed { cause, .. } => cause.clone(),
            other => other.to_string(),
        }
    }
}
