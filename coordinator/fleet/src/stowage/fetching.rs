//! Sees that a model's files have a source, and that one node at most downloads them.

use super::clocks::Spell;
use super::planner::Round;
use super::{Bytes, Holding, Host, SetbackKind, Stage};
use crate::NodeName;

impl Round<'_> {
    pub(super) fn find_source(&mut self) {
        let (name, listing, hosts) = (self.name, &self.listing, self.survey.hosts);
        let has_stored = |host: &Host| host.is_linked && host.stored.contains(&listing.files.id);
        let wanting = self.survey.posted(listing).map(|(_, host)| host).filter(|host| {
            host.is_linked && host.fixture(name).is_none() && !host.offers(name, listing)
        });
        let wanting: Vec<_> = wanting.collect();
        let is_in_reach = |source: &Host| wanting.iter().all(|taker| taker.can_reach(source));
        let gives = |node| {
            hosts.get(node).is_some_and(|host| host.offers(name, listing) && is_in_reach(host))
        };
        if wanting.is_empty() && listing.posts.keys().any(gives) {
            // A copy that Lazaret made is let go, so that it can be pruned.
            let own = listing.keepers.iter().filter(|it| !hosts.get(it).is_some_and(has_stored));
            (self.listing.keepers, self.listing.fetcher) = (own.cloned().collect(), None);
        } else if listing.parties().any(gives) {
            self.listing.fetcher = None;
        } else if let Some((node, _)) =
            hosts.iter().find(|(_, it)| has_stored(it) && is_in_reach(it))
        {
            self.listing.keepers.insert(node.clone());
            self.listing.fetcher = None;
        } else if listing.files.hub.is_some() {
            self.choose_fetcher();
        }
    }

    /// Whether the node is the fetcher and gets nowhere. One that has part of the files is given
    /// time if the hub is at fault, since the next would begin again.
    pub(super) fn is_stalled(&self, node: &NodeName) -> bool {
        let has_failed_outright = self.holding(node).is_some_and(|holding| {
            let is_hopeless = match self.setback(node) {
                Some(SetbackKind::Own) => true,
                Some(SetbackKind::Hub) => holding.done == Bytes(0),
                Some(SetbackKind::Peer) | None => false,
            };
            is_hopeless && holding.stage == Stage::Failed
        });
        self.listing.fetcher.as_ref() == Some(node)
            && (has_failed_outright || self.has_had_its_turn(node))
    }

    fn has_had_its_turn(&self, node: &NodeName) -> bool {
        let stall = self.holding(node).map(|holding| Spell::Stalled(node.clone(), holding.done));
        stall.is_some_and(|stall| self.has_outlasted_grace(node, stall))
    }

    fn choose_fetcher(&mut self) {
        let (name, listing) = (self.name, &self.listing);
        let current = (listing.fetcher.clone())
            .filter(|node| listing.posts.contains_key(node) && !self.offers(node));
        let is_due = match &current {
            Some(node) => {
                self.is_stalled(node) || self.has_outlasted_grace(node, Spell::Silent(node.clone()))
            }
            None => !listing.parties().any(|node| self.may_have_files(node)),
        };
        // Those that have failed take turns, each for a grace period.
        let may_retry =
            current.as_ref().is_none_or(|it| !self.is_stalled(it) || self.has_had_its_turn(it));
        let able = self.survey.posted(listing).filter(|(node, host)| {
            (host.is_linked && host.takes_models && host.fixture(name).is_none())
                && (Some(*node) != current.as_ref() && !self.offers(node))
                && (may_retry || !host.has_failed(name, listing))
        });
        let next = able.min_by_key(|(node, host)| {
            (host.has_failed(name, listing), Some(*node) < current.as_ref(), host.is_on_loopback)
        });
        let next = next.filter(|_| is_due).map(|(node, _)| node.clone());
        if let Some(node) = &next {
            self.tell(format!("is to be downloaded by {node}"));
        }
        self.listing.fetcher = next.or(current);
    }

    /// It is worth a wait, if the other way is to download everything again.
    fn may_have_files(&self, node: &NodeName) -> bool {
        let is_lost = self.host(node).is_none_or(|host| !host.is_linked);
        (is_lost || self.listing.keepers.contains(node) && !self.offers(node))
            && !self.has_outlasted_grace(node, Spell::Silent(node.clone()))
    }

    fn offers(&self, node: &NodeName) -> bool {
        self.host(node).is_some_and(|host| host.offers(self.name, &self.listing))
    }

    fn holding(&self, node: &NodeName) -> Option<&Holding> {
        self.host(node)?.holding(self.name, &self.listing)
    }

    fn setback(&self, node: &NodeName) -> Option<SetbackKind> {
        self.host(node)?.setback(self.name, &self.listing)
    }
}
