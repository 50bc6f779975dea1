//! A stored value is JSON that names its format: `{"format": 1, "record": …}`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::StoreError;

/// A new field that has a default needs no new format; a change of meaning does.
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    record: T,
}

pub(crate) fn encode(key: &str, record: &impl Serialize) -> Result<Vec<u8>, StoreError> {
    serde_json::to_vec(&Envelope { format: FORMAT, record }).map_err(|error| damaged(key, error))
}

pub(crate) fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T, StoreError> {
    let Envelope::<serde_json::Value> { format, record } =
        serde_json::from_slice(value).map_err(|error| damaged(key, error))?;
    if format > FORMAT {
        return Err(StoreError::TooNew { key: key.into(), format });
    }
    serde_json::from_value(record).map_err(|error| damaged(key, error))
}

fn damaged(key: &str, error: serde_json::Error) -> StoreError {
    StoreError::Damaged { key: key.into(), cause: error.to_string() }
}
