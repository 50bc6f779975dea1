//! The rulebook, its log and the rollouts, as records in the store.

use lazaret_fleet::Blame;
use lazaret_fleet::flags::{Author, Change, Law, Rulebook};
use lazaret_fleet::rollout::{Rollout, RolloutId};
use lazaret_store::{Edit, StoreError, View};

use super::unix_millis;
use crate::nodes::records::next_generation;
use crate::nodes::roster::State;

const BOOK: &str = "flags/book";
pub const LOG: &str = "flags/log/";
/// Apart from the rest, since these are read whenever one of them moves.
const LIVE: &str = "rollouts/live/";
pub const ENDED: &str = "rollouts/ended/";

const CHANGES_KEPT: usize = 1000;
const ENDED_KEPT: usize = 100;

/// All that orders follow from, besides blame.
#[derive(Clone, Default)]
pub(in crate::nodes) struct Statutes {
    pub book: Rulebook,
    /// The live ones, oldest first.
    pub rollouts: Vec<Rollout>,
}

impl Statutes {
    pub fn read(records: &Edit) -> Result<Self, StoreError> {
        Ok(Self { book: records.get(BOOK)?.unwrap_or_default(), rollouts: values(records, LIVE)? })
    }

    pub fn law<'a>(&'a self, blames: &'a [Blame]) -> Law<'a> {
        Law { book: &self.book, blames, rollouts: &self.rollouts }
    }

    pub fn next_rollout(records: &Edit) -> RolloutId {
        RolloutId(last_number(records, LIVE).max(last_number(records, ENDED)) + 1)
    }

    /// Stores a new book, and logs how it differs from this one.
    pub fn put_book(
        &mut self,
        edit: &mut Edit,
        book: Rulebook,
        (author, what, undoes): (Author, String, Option<u64>),
    ) -> Result<Change, StoreError> {
        let (added, removed) = (book.less(&self.book), self.book.less(&book));
        let (number, unix_millis) = (last_number(edit, LOG) + 1, unix_millis());
        let change = Change { number, unix_millis, author, what, added, removed, undoes };
        append(edit, LOG, number, &change, CHANGES_KEPT)?;
        edit.put(BOOK, &book)?;
        next_generation(edit)?;
        self.book = book;
        Ok(change)
    }

    pub fn put_rollout(&mut self, edit: &mut Edit, rollout: Rollout) -> Result<(), StoreError> {
        let before = self.rollouts.extract_if(.., |it| it.id == rollout.id).next();
        if before.is_some_and(|before| !before.reaches_as(&rollout)) {
            next_generation(edit)?;
        }
        let live = key(LIVE, rollout.id.0);
        if !rollout.is_live() {
            edit.delete(&live);
            return append(edit, ENDED, rollout.id.0, &rollout, ENDED_KEPT);
        }
        edit.put(&live, &rollout)?;
        self.rollouts.push(rollout);
        Ok(())
    }
}

impl State {
    pub(in crate::nodes) fn adopt_statutes(
        &mut self,
        before: &View,
        view: &View,
    ) -> Result<(), StoreError> {
        if view.differs(before, BOOK) || view.differs(before, LIVE) {
            self.statutes = Statutes::read(&view.into())?;
            self.fleet.follow_rollouts(&self.statutes.rollouts);
        }
        Ok(())
    }

    pub(in crate::nodes) fn law(&self) -> Law<'_> {
        self.statutes.law(self.fleet.blames())
    }
}

/// Oldest first.
pub(super) fn changes(records: &Edit) -> Result<Vec<Change>, StoreError> {
    values(records, LOG)
}

pub(in crate::nodes) fn ended_rollouts(records: &Edit) -> Result<Vec<Rollout>, StoreError> {
    values(records, ENDED)
}

fn values<T: serde::de::DeserializeOwned>(
    records: &Edit,
    prefix: &str,
) -> Result<Vec<T>, StoreError> {
    Ok(records.list(prefix)?.into_iter().map(|(_, value)| value).collect())
}

/// Keys sort as their numbers do.
fn key(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:010}")
}

/// The highest in the edit, since one edit may log several changes.
fn last_number(records: &Edit, prefix: &str) -> u64 {
    let stored = records.base().keys(prefix).last();
    let stored = stored.and_then(|(key, _)| key[prefix.len()..].parse().ok()).unwrap_or(0);
    let is_drafted = |number: &u64| {
        records.get::<serde::de::IgnoredAny>(&key(prefix, *number)).is_ok_and(|it| it.is_some())
    };
    (stored + 1..).take_while(is_drafted).last().unwrap_or(stored)
}

fn append(
    edit: &mut Edit,
    prefix: &str,
    number: u64,
    record: &impl serde::Serialize,
    kept: usize,
) -> Result<(), StoreError> {
    let base = edit.base().clone();
    let surplus = (base.keys(prefix).count() + 1).saturating_sub(kept);
    base.keys(prefix).take(surplus).for_each(|(oldest, _)| edit.delete(oldest));
    edit.put(&key(prefix, number), record)
}
