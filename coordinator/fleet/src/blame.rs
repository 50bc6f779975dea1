//! What the fleet does about a node's verdict. The node has already applied its own remedy.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{DeviceClass, Fingerprint, Fleet, Memory, NodeName, Replica};

/// One node may have a bad card. Two that blame one kernel have a bad kernel.
pub(crate) const VOTES_FOR_A_RULE: usize = 2;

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
    /// Takes a verdict, when it is first heard. Gives the prompts that it convicts.
    pub fn close_incident(&mut self, node: &NodeName, verdict: &Verdict) -> Vec<Fingerprint> {
        match verdict {
            Verdict::Kernel(_) | Verdict::Node => self.cases.pardon(node),
            Verdict::Request(id) => return self.cases.convict(id, self.now),
            Verdict::Unknown => {}
        }
        Vec::new()
    }

    /// The kernels that are off for a class.
    pub fn rules<'a>(&'a self, class: &'a DeviceClass) -> impl Iterator<Item = &'a Blame> {
        self.blames.iter().filter(move |blame| blame.rule_since.is_some() && blame.class == *class)
    }

    pub fn blames(&self) -> &[Blame] {
        &self.blames
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether a replica has yet to apply a rule that binds it.
    pub(crate) fn is_behind(&self, replica: &Replica) -> bool {
        self.rules(&replica.class)
            .any(|rule| rule.model == replica.model && rule.rule_since > Some(replica.generation))
    }
}

impl Memory {
    /// Counts a `kernel` verdict. No rule follows until [`Memory::settle_rules`].
    pub fn vote(&mut self, node: &NodeName, closing: Closing) {
        let Closing { model, class, verdict: Verdict::Kernel(kernel), vote } = closing else {
            return;
        };
        let is_it =
            |it: &&mut Blame| (&it.model, &it.class, &it.kernel) == (&model, &class, &kernel);
        match self.blames.iter_mut().find(is_it) {
            // Clearing a drill must not take a real verdict with it. Otherwise the later vote
            // counts, since the earlier may have been pardoned.
            Some(blame)
                if vote.is_drill && blame.votes.get(node).is_some_and(|it| !it.is_drill) => {}
            Some(blame) => drop(blame.votes.insert(node.clone(), vote)),
            None => {
                let votes = BTreeMap::from([(node.clone(), vote)]);
                self.blames.push(Blame { model, class, kernel, votes, rule_since: None });
            }
        }
    }

    /// Withdraws a node's verdicts that came of drills, and the rules that drills put on its classes.
    pub fn withdraw_drills(&mut self, node: &NodeName, classes: &[DeviceClass]) {
        for blame in &mut self.blames {
            let binds_it = blame.is_due() && classes.contains(&blame.class);
            blame.votes.retain(|voter, vote| !(vote.is_drill && (binds_it || voter == node)));
        }
        self.settle_rules();
    }

    /// Makes and withdraws rules to match the votes.
    pub fn settle_rules(&mut self) {
        for blame in self.blames.iter_mut().filter(|blame| !blame.is_settled()) {
            self.generation += 1;
            blame.rule_since = blame.is_due().then_some(self.generation);
        }
        self.blames.retain(|blame| !blame.votes.is_empty());
    }
}

impl Blame {
    /// Whether it is a rule exactly if it has the votes.
    pub fn is_settled(&self) -> bool {
        self.is_due() == self.rule_since.is_some()
    }

    fn is_due(&self) -> bool {
        self.votes.len() >= VOTES_FOR_A_RULE
    }
}
