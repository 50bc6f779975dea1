//! The fleet's records in the store: their keys, how they are changed, and how a coordinator takes
//! in what it or another has written.

use std::collections::VecDeque;

use lazaret_fleet::{Blame, Memory, NameError, NodeName};
use lazaret_store::{Edit, StoreError, View};

use super::roster::State;
use super::{Roster, archive, flags, stowage};

const HOLDS: &str = "holds/";
const BLAMES: &str = "blames/";
const GENERATION: &str = "generation";
/// Nodes obey the highest that they are offered of each, so neither may go back.
pub(crate) const GENERATIONS: [&str; 2] = [GENERATION, stowage::GENERATION];
const MODELS: &str = "models";
const EXPERIMENTS: &str = "experiments";
const FORGOTTEN: &str = "forgotten";
/// What the webhook has told.
pub(crate) const WEBHOOK: &str = "webhook";

const MOST_FORGOTTEN: usize = 256;

/// The latest nodes to be forgotten, numbered, so that every coordinator stops listing them.
type Forgotten = VecDeque<(u64, NodeName)>;

impl Roster {
    /// Changes the store, and returns once the fleet and the nodes' orders follow the change.
    /// `draft` may be run more than once, and may lock the roster.
    pub async fn commit<T, E: From<StoreError>>(
        &self,
        draft: impl FnMut(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        let outcome = self.ledger.update(draft).await;
        self.catch_up();
        outcome
    }

    pub fn catch_up(&self) {
        self.change(|state| {
            // Taken under the lock, so that an older view never follows a newer one.
            let view = self.ledger.view();
            if view != state.records {
                if let Err(error) = state.adopt(view) {
                    tracing::error!("a change in the store is not in force here: {error}");
                }
                self.drop_forgotten(state);
            }
        });
    }
}

impl State {
    /// A record that cannot be read leaves what was made of it as it was.
    pub(super) fn adopt(&mut self, view: View) -> Result<(), StoreError> {
        let before = std::mem::replace(&mut self.records, view.clone());
        let outcomes = [
            self.adopt_memory(&before, &view),
            self.adopt_incidents(&before, &view),
            self.refusals.adopt(&view),
            self.adopt_statutes(&before, &view),
            self.adopt_stowage(&before, &view),
        ];
        self.review_orders();
        outcomes.into_iter().collect()
    }

    fn adopt_memory(&mut self, before: &View, view: &View) -> Result<(), StoreError> {
        self.fleet.adopt(memory(&view.into())?);
        let forgotten =
            |view: &View| view.get::<Forgotten>(FORGOTTEN).map(Option::unwrap_or_default);
        let (known, all) = (forgotten(before).unwrap_or_default(), forgotten(view)?);
        all.iter().filter(|it| !known.contains(it)).for_each(|(_, name)| self.fleet.forget(name));
        Ok(())
    }

    fn adopt_stowage(&mut self, before: &View, view: &View) -> Result<(), StoreError> {
        if view.differs(before, stowage::PREFIX) {
            self.fleet.follow_stowage(stowage::read(&view.into())?);
        }
        Ok(())
    }

    fn adopt_incidents(&mut self, before: &View, view: &View) -> Result<(), StoreError> {
        let (closed, outcome) = self.archive.adopt(before, view);
        closed.into_iter().for_each(|(node, closing)| self.hear_verdict(&node, &closing));
        outcome
    }
}

/// Whether coordinators write the record by themselves, so that losing it costs nobody anything.
pub(crate) fn is_upkeep(key: &str) -> bool {
    [GENERATION, stowage::GENERATION, MODELS, EXPERIMENTS, FORGOTTEN, WEBHOOK].contains(&key)
}

/// Whether the record is only looked up, and no rule follows from it.
pub(crate) fn is_history(key: &str) -> bool {
    [archive::INCIDENTS, flags::LOG, flags::ENDED].iter().any(|prefix| key.starts_with(prefix))
}

/// Every change to any node's rules takes the next one.
pub(crate) fn next_generation(edit: &mut Edit) -> Result<u64, StoreError> {
    let generation = edit.get::<u64>(GENERATION)?.unwrap_or(0) + 1;
    edit.put(GENERATION, &generation).map(|()| generation)
}

/// Changes holds, votes and rules for a class as part of an edit.
pub(crate) fn amend<T>(
    edit: &mut Edit,
    change: impl FnOnce(&mut Memory) -> T,
) -> Result<T, StoreError> {
    let before = memory(edit)?;
    let mut after = before.clone();
    let result = change(&mut after);
    before.holds.keys().for_each(|name| edit.delete(&format!("{HOLDS}{name}")));
    before.blames.iter().for_each(|blame| edit.delete(&blame_key(blame)));
    after.holds.iter().try_for_each(|(name, hold)| edit.put(&format!("{HOLDS}{name}"), hold))?;
    after.blames.iter().try_for_each(|blame| edit.put(&blame_key(blame), blame))?;
    if after.generation != before.generation {
        edit.put(GENERATION, &after.generation)?;
    }
    if after.models != before.models {
        edit.put(MODELS, &after.models)?;
    }
    if after.experiments != before.experiments {
        edit.put(EXPERIMENTS, &after.experiments)?;
    }
    Ok(result)
}

pub(super) fn note_forgotten(edit: &mut Edit, name: &NodeName) -> Result<(), StoreError> {
    let mut all: Forgotten = edit.get(FORGOTTEN)?.unwrap_or_default();
    all.push_front((all.front().map_or(0, |(number, _)| number + 1), name.clone()));
    all.truncate(MOST_FORGOTTEN);
    edit.put(FORGOTTEN, &all)
}

pub(super) fn memory(records: &Edit) -> Result<Memory, StoreError> {
    let named = |(name, hold): (String, _)| {
        let damaged = |cause: NameError| StoreError::Damaged {
            key: format!("{HOLDS}{name}"),
            cause: cause.to_string(),
        };
        Ok((name.parse().map_err(damaged)?, hold))
    };
    Ok(Memory {
        holds: records.list(HOLDS)?.into_iter().map(named).collect::<Result<_, StoreError>>()?,
        blames: records.list(BLAMES)?.into_iter().map(|(_, blame)| blame).collect(),
        generation: records.get(GENERATION)?.unwrap_or_default(),
        models: records.get(MODELS)?.unwrap_or_default(),
        experiments: records.get(EXPERIMENTS)?.unwrap_or_default(),
    })
}

/// With JSON in it, since a model's name and a class may hold slashes.
fn blame_key(blame: &Blame) -> String {
    format!("{BLAMES}{}", serde_json::json!([blame.model, blame.class, blame.kernel]))
}
