//! A rollout as it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Shape;
use crate::flags::{Author, Rule, Selector, Site};
use crate::{DeviceClass, NodeName};

const MOMENTS_KEPT: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RolloutId(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub id: RolloutId,
    pub kernel: String,
    pub on: bool,
    pub selector: Selector,
    pub author: Author,
    pub limits: Limits,
    pub started_unix_millis: u64,
    pub tracks: Vec<Track>,
    pub left_out: Vec<LeftOut>,
    /// The latest, oldest first.
    pub timeline: Vec<Moment>,
}

/// For each stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// What each node of the cohort must generate under its new plan.
    pub sample_tokens: u64,
    /// How long it must have had the change.
    pub soak_millis: u64,
    /// How long the rest may take, besides the soak.
    pub deadline_millis: u64,
}

/// One model on one class of device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Track {
    pub model: String,
    pub class: DeviceClass,
    /// Those that there were at the start, in the order in which they get the change.
    pub members: Vec<NodeName>,
    pub stage: Stage,
    /// Counts the stages begun, and begun again. Evidence is for one attempt.
    pub attempt: u32,
    pub since_unix_millis: u64,
    /// Those that have the change and are judged by it.
    pub cohort: BTreeMap<NodeName, Entry>,
    /// When each member's latest incident was opened, as the stage began.
    pub incidents_before: BTreeMap<NodeName, u64>,
    pub pardons: BTreeSet<String>,
    pub exam: Option<Exam>,
    pub is_paused: bool,
    pub outcome: Option<Outcome>,
    /// The one that it waits at, or failed.
    pub gate: Option<Gate>,
    /// What it waits for, or why it is paused or has ended.
    pub reason: String,
    /// Tokens a second with the change over those without, as qualification measured them.
    pub speed_ratio: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub unix_millis: u64,
    /// Of the kernel, before the change.
    pub dispatches: u64,
}

/// Work that one node does with both settings in turn, off traffic as far as others can take that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exam {
    pub node: NodeName,
    /// Only timing, at this shape. With none, the whole qualification.
    pub timing: Option<Shape>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Qualifying,
    One,
    Quarter,
    All,
}

/// The first is all that qualifying has. Each later stage passes the rest, in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    Check,
    Faults,
    Sample,
    Canaries,
    Audits,
    Dispatches,
    Soak,
    Speed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Refused,
    RolledBack,
}

/// What the operator is shown, derived from the rest. Of its tracks' states, a rollout has the
/// first here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RolloutState {
    Running,
    Qualifying,
    Paused,
    RolledBack,
    Done,
    Refused,
}

/// A site that the selector matches and the rollout leaves as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeftOut {
    pub node: NodeName,
    pub model: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moment {
    pub unix_millis: u64,
    pub what: String,
}

impl Default for Limits {
    fn default() -> Self {
        Self { sample_tokens: 512, soak_millis: 10_000, deadline_millis: 30 * 60_000 }
    }
}

impl Rollout {
    pub fn state(&self) -> RolloutState {
        self.tracks.iter().map(Track::state).min().unwrap_or(RolloutState::Refused)
    }

    pub fn is_live(&self) -> bool {
        self.tracks.iter().any(Track::is_live)
    }

    /// False if some node's orders may differ between the two.
    pub fn reaches_as(&self, other: &Self) -> bool {
        let reach = |track: &Track| {
            let cohort: Vec<_> = track.cohort.keys().cloned().collect();
            (track.is_live() && !cohort.is_empty() || track.reaches_all())
                .then(|| (track.reaches_all(), cohort, track.pardons.clone()))
        };
        self.tracks.iter().map(reach).eq(other.tracks.iter().map(reach))
    }

    /// The live track that has reached a site.
    pub(crate) fn track_at(&self, site: &Site) -> Option<&Track> {
        let track = self.tracks.iter().find(|track| track.is_live() && track.is_for(site))?;
        let is_reached = track.reaches_all() || track.cohort.contains_key(&site.node);
        (is_reached && self.selector.matches(site)).then_some(track)
    }

    pub(crate) fn rule_at(&self, site: &Site) -> Option<Rule> {
        self.track_at(site).map(|track| self.rule_for(&track.model, Some(&track.class)))
    }

    pub(super) fn rule_for(&self, model: &str, class: Option<&DeviceClass>) -> Rule {
        let class = class.or(self.selector.class.as_ref()).cloned();
        let selector = Selector { model: Some(model.into()), class, ..self.selector.clone() };
        Rule { selector, ..self.rule() }
    }

    pub(super) fn rule(&self) -> Rule {
        Rule {
            kernel: self.kernel.clone(),
            selector: self.selector.clone(),
            setting: self.on.into(),
            why: format!("rollout {}", self.id),
            rollout: Some(self.id),
        }
    }

    pub(super) fn note(&mut self, unix_millis: u64, what: String) {
        if self.timeline.len() == MOMENTS_KEPT {
            self.timeline.remove(0);
        }
        self.timeline.push(Moment { unix_millis, what });
    }
}

impl Track {
    pub fn state(&self) -> RolloutState {
        match self.outcome {
            Some(Outcome::Done) => RolloutState::Done,
            Some(Outcome::Refused) => RolloutState::Refused,
            Some(Outcome::RolledBack) => RolloutState::RolledBack,
            None if self.is_paused => RolloutState::Paused,
            None if self.stage == Stage::Qualifying => RolloutState::Qualifying,
            None => RolloutState::Running,
        }
    }

    pub fn is_live(&self) -> bool {
        self.outcome.is_none()
    }

    pub(super) fn is_for(&self, site: &Site) -> bool {
        (&self.model, &self.class) == (&site.model, &site.class)
    }

    fn reaches_all(&self) -> bool {
        self.is_live() && self.stage == Stage::All
    }
}

impl fmt::Display for RolloutId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Qualifying => "qualifying",
            Self::One => "1 node",
            Self::Quarter => "25%",
            Self::All => "100%",
        })
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for RolloutState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "running",
            Self::Qualifying => "qualifying",
            Self::Paused => "paused",
            Self::RolledBack => "rolled_back",
            Self::Done => "done",
            Self::Refused => "refused",
        })
    }
}
