//! What a track needs to be found out, and what has been. None of it is stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Exam, Stage, Track};
use crate::{NodeName, PlanHash};

/// Speed is compared on so many nodes of the cohort, and as many of the rest.
pub(super) const MOST_COMPARED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// For [`Evidence::trial`].
    Examine { node: NodeName, timing: Option<Shape> },
    /// For [`Evidence::samples`], with synthetic traffic if the node has none. Only a node of the
    /// cohort needs canaries and audits.
    Watch { node: NodeName, is_in_cohort: bool },
}

#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub trial: Option<Trial>,
    pub samples: BTreeMap<NodeName, Sample>,
}

/// How an exam went.
#[derive(Clone, Debug, PartialEq)]
pub enum Trial {
    Passed {
        speed_ratio: Option<f64>,
    },
    Refused {
        speed_ratio: Option<f64>,
        why: String,
    },
    /// It is being tried again.
    Undecided(String),
    /// Trying again would not help.
    Impossible(String),
}

/// What one node has done under one plan.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub plan: PlanHash,
    pub canary_rounds: u32,
    pub tokens: u64,
    pub steps: Vec<StepTimes>,
    /// How often each synthetic request, by its number, had an answer with each digest.
    pub answers: BTreeMap<(usize, u64), u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    pub streams: u32,
    pub depth: u32,
}

#[derive(Clone, Debug)]
pub struct StepTimes {
    pub shape: Shape,
    /// In the order in which they were taken.
    pub micros: Vec<u32>,
}

impl Track {
    pub fn work(&self) -> Vec<Work> {
        if !self.is_live() || self.is_paused {
            return Vec::new();
        }
        if let Some(Exam { node, timing }) = self.exam.clone() {
            return vec![Work::Examine { node, timing }];
        }
        let watch =
            |node: &NodeName, is_in_cohort| Work::Watch { node: node.clone(), is_in_cohort };
        let rest = self.rest().take(MOST_COMPARED.min(2 * self.cohort.len()));
        (self.cohort.keys().map(|node| watch(node, true)))
            .chain(rest.map(|node| watch(node, false)))
            .collect()
    }

    /// The members that have yet to get the change.
    pub(super) fn rest(&self) -> impl Iterator<Item = &NodeName> {
        let is_rest =
            |node: &&NodeName| self.stage != Stage::All && !self.cohort.contains_key(*node);
        self.members.iter().filter(is_rest)
    }
}
