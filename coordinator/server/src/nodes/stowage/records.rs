//! The stowage in the store: a record for each model and each alias, and their generation.

use std::collections::BTreeMap;

use lazaret_fleet::stowage::Stowage;
use lazaret_store::{Edit, StoreError};
use serde::Serialize;

pub(in crate::nodes) const PREFIX: &str = "stowage/";
pub(crate) const GENERATION: &str = "stowage/generation";
const MODELS: &str = "stowage/models/";
const ALIASES: &str = "stowage/aliases/";

pub(in crate::nodes) fn read(records: &Edit) -> Result<Stowage, StoreError> {
    Ok(Stowage {
        generation: records.get(GENERATION)?.unwrap_or_default(),
        models: records.list(MODELS)?.into_iter().collect(),
        aliases: records.list(ALIASES)?.into_iter().collect(),
    })
}

/// Changes the stowage as part of an edit.
pub(in crate::nodes) fn amend<T, E: From<StoreError>>(
    edit: &mut Edit,
    change: impl FnOnce(&mut Stowage) -> Result<T, E>,
) -> Result<T, E> {
    let before = read(edit)?;
    let mut after = before.clone();
    let result = change(&mut after)?;
    if after != before {
        write(edit, ALIASES, &before.aliases, &after.aliases)?;
        write(edit, MODELS, &before.models, &after.models)?;
        edit.put(GENERATION, &before.generation.saturating_add(1))?;
    }
    Ok(result)
}

fn write<T: PartialEq + Serialize>(
    edit: &mut Edit,
    prefix: &str,
    before: &BTreeMap<String, T>,
    after: &BTreeMap<String, T>,
) -> Result<(), StoreError> {
    for name in before.keys().filter(|name| !after.contains_key(*name)) {
        edit.delete(&format!("{prefix}{name}"));
    }
    let mut changed = after.iter().filter(|(name, record)| before.get(*name) != Some(record));
    changed.try_for_each(|(name, record)| edit.put(&format!("{prefix}{name}"), record))
}
