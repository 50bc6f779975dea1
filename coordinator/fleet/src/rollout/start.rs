//! Turns a proposal into a record: who takes part, in which order, and who is left out.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{LeftOut, Limits, Rollout, RolloutId, Stage, Track, World};
use crate::flags::{Author, Engine, Law, Selector, Sighting};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub kernel: String,
    pub on: bool,
    #[serde(default)]
    pub selector: Selector,
    #[serde(default)]
    pub limits: Limits,
    #[serde(flatten)]
    pub author: Author,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StartError {
    #[error(
        "rollout {id} is already changing {kernel} for {scope}: wait for it, or run `lazaret \
         rollout abort {id}`"
    )]
    Overlaps { id: RolloutId, kernel: String, scope: String },
    #[error("the selector ({0}) matches no node with a model loaded: `lazaret nodes` lists them")]
    NoMatch(String),
    #[error("the rollout would change no node, and {0} shows why: {1}")]
    AllLeftOut(String, String),
}

impl Rollout {
    /// The world's law has every other rollout.
    pub fn start(id: RolloutId, proposal: Proposal, world: &World) -> Result<Self, StartError> {
        let Proposal { kernel, on, selector, limits, author } = proposal;
        let clashes =
            |it: &&Self| it.is_live() && it.kernel == kernel && it.selector.overlaps(&selector);
        if let Some(other) = world.law.rollouts.iter().find(clashes) {
            let scope = other.selector.to_string();
            return Err(StartError::Overlaps { id: other.id, kernel, scope });
        }
        let (tracks, left_out, timeline) = Default::default();
        let started_unix_millis = world.now;
        let mut rollout = Self {
            id,
            kernel,
            on,
            selector,
            author,
            limits,
            started_unix_millis,
            tracks,
            left_out,
            timeline,
        };
        for seen in rollout.candidates(world) {
            let site = &seen.site;
            if let Some(reason) = rollout.obstacle(seen, world.law) {
                let (node, model) = (site.node.clone(), site.model.clone());
                rollout.left_out.push(LeftOut { node, model, reason });
            } else if let Some(track) = rollout.tracks.iter_mut().find(|track| track.is_for(site)) {
                track.members.push(site.node.clone());
            } else {
                rollout.tracks.push(Track::new(seen, world.now));
            }
        }
        match (rollout.tracks.is_empty(), rollout.left_out.pop_if(|_| rollout.tracks.is_empty())) {
            (false, _) => Ok(rollout),
            (true, Some(it)) => Err(StartError::AllLeftOut(it.node.to_string(), it.reason)),
            (true, None) => Err(StartError::NoMatch(rollout.selector.to_string())),
        }
    }

    /// The loaded sites that it selects, and first those for which it is a change.
    pub(super) fn candidates<'a>(&self, world: &World<'a>) -> Vec<&'a Sighting> {
        let is_there = |seen: &Sighting| seen.presence.is_linked() && !seen.plan.0.is_empty();
        let selected =
            world.sightings.iter().filter(|it| is_there(it) && self.selector.matches(&it.site));
        // Examining llama-server restarts it, which is not done to confirm what it has.
        let is_spared = |seen: &Sighting| {
            seen.site.engine == Engine::LlamaServer
                && self.selector.engine.is_none()
                && self.is_applied(seen)
        };
        let mut candidates: Vec<_> = selected.filter(|seen| !is_spared(seen)).collect();
        candidates.sort_by_key(|seen| (self.is_applied(seen), &seen.site.node, &seen.site.model));
        candidates
    }

    pub(super) fn is_applied(&self, seen: &Sighting) -> bool {
        seen.kernels.get(&self.kernel).is_some_and(|state| state.on == self.on)
    }

    /// Why the rollout cannot change a site. Neither blame nor the brake is a reason.
    pub(super) fn obstacle(&self, seen: &Sighting, law: Law) -> Option<String> {
        let site = &seen.site;
        let staged = [self.rule_for(&site.model, Some(&site.class))];
        let winner = law.winner(site, &self.kernel, &staged);
        match seen.kernels.get(&self.kernel) {
            _ if !law.reaches(&staged[0], site) => Some(
                "it runs llama-server, which takes this only from --engine llama-server".into(),
            ),
            // llama-server lists no kernel unless it is on HRX, where it takes any substring.
            None if site.engine == Engine::Native || seen.kernels.is_empty() => {
                Some("its device has no such kernel".into())
            }
            Some(state) if state.pinned => Some("it is pinned by its own --kernel".into()),
            _ => winner
                .filter(|it| it.is_on() != self.on)
                .map(|it| format!("it keeps to {}", it.reason())),
        }
    }
}

impl Track {
    fn new(first: &Sighting, now: u64) -> Self {
        Self {
            model: first.site.model.clone(),
            class: first.site.class.clone(),
            members: vec![first.site.node.clone()],
            stage: Stage::Qualifying,
            attempt: 0,
            since_unix_millis: now,
            cohort: BTreeMap::new(),
            incidents_before: BTreeMap::new(),
            pardons: BTreeSet::new(),
            exam: None,
            is_paused: false,
            outcome: None,
            gate: None,
            reason: String::new(),
            speed_ratio: None,
        }
    }
}
