//! What the fleet does about a node's verdict. The node has already applied its own remedy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DeviceClass, Fleet, NodeName, Replica};

/// One node may have a bad card. Two that blame one kernel have a bad kernel.
const VOTES_FOR_A_RULE: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// With the kernel's name.
    Kernel(String),
    Node,
    /// With the request's id.
    Request(String),
    Unknown,
}

/// How an incident ended.
#[derive(Clone, Debug)]
pub struct Closing {
    pub model: String,
    pub class: DeviceClass,
    pub verdict: Verdict,
    pub vote: Vote,
}

/// The nodes of one class that have blamed one kernel on one model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blame {
    pub model: String,
    pub class: DeviceClass,
    pub kernel: String,
    pub votes: BTreeMap<NodeName, Vote>,
    /// The generation from which the kernel is off for the whole class, if it is.
    pub rule_since: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub incident: String,
    pub is_drill: bool,
}

impl Fleet {
    /// Takes a verdict, when it is first heard.
    pub fn close_incident(&mut self, node: &NodeName, closing: Closing) {
        let Closing { model, class, verdict, vote } = closing;
        match verdict {
            Verdict::Kernel(kernel) => {
                self.cases.pardon(node);
                let votes = BTreeMap::new();
                self.vote(Blame { model, class, kernel, votes, rule_since: None }, node, vote);
            }
            Verdict::Node => self.cases.pardon(node),
            Verdict::Request(id) => self.cases.convict(&id, self.now),
            Verdict::Unknown => {}
        }
    }

    /// The kernels that are off for a class.
    pub fn rules<'a>(&'a self, class: &'a DeviceClass) -> impl Iterator<Item = &'a Blame> {
        self.blames.iter().filter(move |blame| blame.rule_since.is_some() && blame.class == *class)
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Withdraws a node's verdicts that came of drills, and the rules that drills put on it.
    pub fn withdraw_drills(&mut self, node: &NodeName) {
        let berths = self.nodes.get(node).map(|node| node.berths.as_slice()).unwrap_or_default();
        let classes: Vec<_> = berths.iter().map(|berth| berth.replica.class.clone()).collect();
        self.amend_blames(|blame| {
            let binds_it = blame.rule_since.is_some() && classes.contains(&blame.class);
            blame.votes.retain(|voter, vote| !(vote.is_drill && (binds_it || voter == node)));
        });
    }

    /// Whether a replica has yet to apply a rule that binds it.
    pub(crate) fn is_behind(&self, replica: &Replica) -> bool {
        self.rules(&replica.class)
            .any(|rule| rule.model == replica.model && rule.rule_since > Some(replica.generation))
    }

    /// Changes votes, and makes and withdraws rules to match.
    pub(crate) fn amend_blames(&mut self, mut amend: impl FnMut(&mut Blame)) {
        for blame in &mut self.blames {
            amend(blame);
            let is_rule = blame.votes.len() >= VOTES_FOR_A_RULE;
            if is_rule != blame.rule_since.is_some() {
                self.generation += 1;
                blame.rule_since = is_rule.then_some(self.generation);
            }
        }
        self.blames.retain(|blame| !blame.votes.is_empty());
    }

    fn vote(&mut self, subject: Blame, node: &NodeName, vote: Vote) {
        let is_it = |blame: &Blame| {
            (&blame.model, &blame.class, &blame.kernel)
                == (&subject.model, &subject.class, &subject.kernel)
        };
        if !self.blames.iter().any(is_it) {
            self.blames.push(subject.clone());
        }
        self.amend_blames(|blame| {
            // Clearing a drill must not take a real verdict with it.
            if is_it(blame) && blame.votes.get(node).is_none_or(|earlier| earlier.is_drill) {
                blame.votes.insert(node.clone(), vote.clone());
            }
        });
    }
}
