//! How long things have been as they are.
//!
//! Whether a node is lost is one coordinator's view, so none of this is stored. A new leader starts
//! every clock again, which can only make it wait longer.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Bytes, Condition, Listing, Stage, Survey};
use crate::NodeName;

/// Something that is true now of one model.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Spell {
    /// The node's replica is lost, held or quarantined.
    Away(NodeName),
    /// The node may have the files, and does not offer them.
    Silent(NodeName),
    /// The node's download has failed, and has come no further than this.
    Stalled(NodeName, Bytes),
    /// The model has been removed and has no requests.
    Quiet,
}

#[derive(Debug, Default)]
pub(super) struct Clocks {
    now: Duration,
    began: BTreeMap<(String, Spell), Duration>,
    /// How long each replica had been away, of those that are back and do not serve yet. So the
    /// time adds up for a node that dies whenever it loads the model.
    paused: BTreeMap<(String, Spell), Duration>,
    last_lost: BTreeMap<NodeName, Duration>,
}

impl Clocks {
    pub fn observe(&mut self, survey: Survey<'_>, now: Duration) {
        let spells = survey.stowage.models.iter().flat_map(|(name, listing)| {
            spells(survey, name, listing).into_iter().map(|spell| (name.clone(), spell))
        });
        let timed = spells.map(|key| {
            let resumed = || now.saturating_sub(self.paused.remove(&key).unwrap_or_default());
            let began = self.began.remove(&key).unwrap_or_else(resumed);
            (key, began)
        });
        let going_on = timed.collect();
        let ended = std::mem::replace(&mut self.began, going_on).into_iter();
        self.paused.extend(ended.map(|(key, began)| (key, now.saturating_sub(began))));
        self.paused.retain(|(name, spell), _| match (spell, survey.stowage.live(name)) {
            (Spell::Away(node), Some(listing)) if listing.posts.contains_key(node) => {
                !survey.hosts.get(node).is_some_and(|host| host.serves(name, listing))
            }
            _ => false,
        });
        self.now = now;
        self.last_lost.retain(|node, _| survey.hosts.contains_key(node));
        let lost = survey.hosts.iter().filter(|(_, host)| !host.is_linked);
        self.last_lost.extend(lost.map(|(node, _)| (node.clone(), now)));
    }

    /// None if it is not so now.
    pub fn age(&self, model: &str, spell: Spell) -> Option<Duration> {
        self.began.get(&(model.to_owned(), spell)).map(|began| self.now.saturating_sub(*began))
    }

    pub fn was_lost_within(&self, node: &NodeName, time: Duration) -> bool {
        self.last_lost.get(node).is_some_and(|when| self.now.saturating_sub(*when) < time)
    }
}

fn spells(survey: Survey<'_>, name: &str, listing: &Listing) -> Vec<Spell> {
    let mut spells = Vec::new();
    for node in listing.parties() {
        let Some(host) = survey.hosts.get(node).filter(|host| host.is_linked) else {
            spells.extend([Spell::Away(node.clone()), Spell::Silent(node.clone())]);
            continue;
        };
        let is_deaf = !host.takes_models && host.fixture(name).is_none();
        let is_out = host.condition(name, listing) == Some(Condition::Quarantined);
        if host.hold.is_some() || is_deaf || is_out {
            spells.push(Spell::Away(node.clone()));
        }
        let holding = host.holding(name, listing);
        if !holding.is_some_and(|it| it.has_files || it.stage == Stage::Verifying)
            && listing.keepers.contains(node)
        {
            spells.push(Spell::Silent(node.clone()));
        }
        if listing.fetcher.as_ref() == Some(node) && host.has_failed(name, listing) {
            spells.extend(holding.map(|it| Spell::Stalled(node.clone(), it.done)));
        }
    }
    let is_busy = survey.posted(listing).any(|(_, host)| {
        host.is_linked && host.replica(name, listing).is_some_and(|tenant| tenant.is_busy)
    });
    spells.extend((listing.is_removed && !is_busy).then_some(Spell::Quiet));
    spells
}
