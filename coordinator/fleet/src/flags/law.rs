//! Who wins: the node's own setting, the brake, blame, then the narrowest rule, and on a tie off.
//!
//! A node may have no coordinator, so it holds its own setting and its own blames against the
//! [`Law::rulings`] that it was last sent. [`Law::decide`] says what it will come to.

use std::collections::BTreeSet;

use super::{Engine, KernelState, Rule, Rulebook, Selector, Setting, Sighting, Site};
use crate::Blame;
use crate::blame::VOTES_FOR_A_RULE;
use crate::rollout::Rollout;

/// The one kernel that both engines have, though it is other code in each.
const IN_BOTH_ENGINES: &str = "decode_split";

/// From the highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Pinned,
    Brake,
    Blame,
    Node,
    Label,
    Driver,
    Device,
    Model,
    /// And the whole fleet.
    Engine,
    Default,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub on: bool,
    pub rank: Rank,
    pub reason: String,
}

#[derive(Clone, Copy)]
pub struct Law<'a> {
    pub book: &'a Rulebook,
    pub blames: &'a [Blame],
    pub rollouts: &'a [Rollout],
}

impl<'a> Law<'a> {
    /// Those on which there may be a ruling or a pardon.
    pub fn kernels(&self) -> BTreeSet<&'a str> {
        let rolling = self.rollouts.iter().filter(|rollout| rollout.is_live());
        (self.book.rules.iter().map(|rule| rule.kernel.as_str()))
            .chain(self.book.pardons.iter().map(|pardon| pardon.kernel.as_str()))
            .chain(self.blames.iter().map(|blame| blame.kernel.as_str()))
            .chain(rolling.map(|rollout| rollout.kernel.as_str()))
            .collect()
    }

    /// The brake, the class's blame and the winning rule, as far as there are any, in that order.
    pub fn rulings(&self, site: &Site, kernel: &str) -> Vec<Ruling> {
        let staged: Vec<_> = self.rollouts_of(kernel).filter_map(|it| it.rule_at(site)).collect();
        // The brake ends its kernel's rollouts, so one that is live was started to lift it.
        let is_lifted = staged.iter().any(Rule::is_on);
        let brake = self.book.brake(kernel).filter(|it| !is_lifted && self.reaches(it, site));
        let blame = self.class_blame(site, kernel).map(|blame| {
            let incidents: Vec<_> = blame.votes.values().take(2).map(|v| &*v.incident).collect();
            let label =
                if blame.votes.values().any(|vote| vote.is_drill) { " (drill)" } else { "" };
            let reason =
                format!("blamed for its class in incidents {}{label}", incidents.join(" and "));
            Ruling { on: false, rank: Rank::Blame, reason }
        });
        let ruling = |rule: &Rule, rank| Ruling { on: rule.is_on(), rank, reason: rule.reason() };
        let winner = self.winner(site, kernel, &staged).map(|it| ruling(it, it.selector.rank()));
        [brake.map(|it| ruling(it, Rank::Brake)), blame, winner].into_iter().flatten().collect()
    }

    /// The incidents whose blame is lifted here.
    pub fn pardons(&self, site: &Site, kernel: &str) -> BTreeSet<&'a str> {
        let written = self.book.pardons.iter().filter(|pardon| pardon.kernel == kernel);
        let written = written.filter(|it| it.selector.matches(site)).map(|it| &it.incident);
        let staged = self.rollouts_of(kernel).filter_map(|rollout| rollout.track_at(site));
        written.chain(staged.flat_map(|track| &track.pardons)).map(String::as_str).collect()
    }

    /// What the node will have once it has these rules, short of what its device cannot do.
    pub fn decide(&self, site: &Site, kernel: &str, own: &KernelState) -> Ruling {
        let pinned = own.pinned.then(|| Ruling {
            on: own.on,
            rank: Rank::Pinned,
            reason: own.reason.clone(),
        });
        let pardons = self.pardons(site, kernel);
        let blamed = own.blamed_in.iter().find(|id| !pardons.contains(id.as_str())).map(|id| {
            Ruling { on: false, rank: Rank::Blame, reason: format!("blamed in incident {id}") }
        });
        let all = pinned.into_iter().chain(blamed).chain(self.rulings(site, kernel));
        all.min_by_key(|ruling| ruling.rank).unwrap_or_else(|| Ruling {
            on: site.engine == Engine::Native || kernel != IN_BOTH_ENGINES,
            rank: Rank::Default,
            reason: "the default".into(),
        })
    }

    /// Whether a node that says `state` of a kernel would say otherwise under these rules.
    /// llama-server lists a substring only once it has a rule for it.
    pub fn would_change(&self, site: &Site, kernel: &str, state: Option<&KernelState>) -> bool {
        match state {
            Some(state) => self.decide(site, kernel, state).on != state.on,
            None if site.engine == Engine::Native || kernel == IN_BOTH_ENGINES => false,
            None => !self.decide(site, kernel, &KernelState::default()).on,
        }
    }

    /// The incidents that keep a kernel off here.
    pub fn charges(&self, seen: &Sighting, kernel: &str) -> BTreeSet<String> {
        let own = seen.kernels.get(kernel).into_iter().flat_map(|state| &state.blamed_in);
        let votes = self.class_blame(&seen.site, kernel).into_iter().flat_map(|b| b.votes.values());
        let pardons = self.pardons(&seen.site, kernel);
        let all = own.chain(votes.map(|vote| &vote.incident));
        all.filter(|id| !pardons.contains(id.as_str())).cloned().collect()
    }

    /// The incidents to pardon for a rule to turn its kernel on, those of absent nodes included.
    pub fn charges_against(&self, rule: &Rule, sightings: &[Sighting]) -> BTreeSet<String> {
        let reached = sightings.iter().filter(|seen| self.reaches(rule, &seen.site));
        let mut charges: BTreeSet<_> =
            reached.flat_map(|it| self.charges(it, &rule.kernel)).collect();
        for blame in self.blames.iter().filter(|blame| blame.kernel == rule.kernel) {
            for (voter, vote) in &blame.votes {
                let (model, class) = (Some(blame.model.clone()), Some(blame.class.clone()));
                let at =
                    Selector { node: Some(voter.clone()), model, class, ..Selector::default() };
                let is_absent = sightings.iter().all(|seen| seen.site.node != *voter);
                if is_absent && rule.selector.overlaps(&at) {
                    charges.insert(vote.incident.clone());
                }
            }
        }
        charges
    }

    /// llama-server takes every name as a substring of its own kernels' names, and trusting the
    /// native kernel of some name says nothing of its own.
    pub fn reaches(&self, rule: &Rule, site: &Site) -> bool {
        let names_it = |rule: &Rule| rule.selector.engine == Some(Engine::LlamaServer);
        let is_its_kernel =
            || rule.kernel == IN_BOTH_ENGINES || self.book.rules_for(&rule.kernel).any(names_it);
        rule.selector.matches(site)
            && (site.engine == Engine::Native || names_it(rule) || !rule.is_on() && is_its_kernel())
    }

    /// Among the book's rules and those that rollouts have `staged`, which replace the book's for
    /// the same selector.
    pub(crate) fn winner<'b>(
        &self,
        site: &Site,
        kernel: &'b str,
        staged: &'b [Rule],
    ) -> Option<&'b Rule>
    where
        'a: 'b,
    {
        let written = self.book.rules_for(kernel).filter(|rule| {
            rule.setting != Setting::Brake && !staged.iter().any(|it| it.has_subject_of(rule))
        });
        let all = written.chain(staged).filter(|rule| self.reaches(rule, site));
        all.max_by_key(|rule| (rule.selector.narrowness(), !rule.is_on()))
    }

    /// The blame that has a kernel off for this site's class, unless it is lifted here.
    pub fn class_blame(&self, site: &Site, kernel: &str) -> Option<&'a Blame> {
        let blame = self
            .blames
            .iter()
            .find(|it| (&*it.kernel, &it.model, &it.class) == (kernel, &site.model, &site.class))?;
        let pardons = self.pardons(site, kernel);
        let standing = blame.votes.values().filter(|vote| !pardons.contains(&*vote.incident));
        (blame.rule_since.is_some() && standing.count() >= VOTES_FOR_A_RULE).then_some(blame)
    }

    fn rollouts_of(&self, kernel: &str) -> impl Iterator<Item = &'a Rollout> {
        self.rollouts.iter().filter(move |rollout| rollout.kernel == kernel)
    }
}
