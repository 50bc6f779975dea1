//! The gates on faults and audits. That on [speed](super::speed) has a file of its own.

use std::collections::BTreeMap;

use super::{Gate, Sample};
use crate::NodeName;

/// Each says why, for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Finding {
    Passed(String),
    Failed(Gate, String),
    Waiting(Gate, String),
    /// Only the operator can help.
    Stuck(String),
}

/// Since the stage began.
#[derive(Clone, Copy, Debug)]
pub struct Faults {
    pub nodes: usize,
    pub faulted: usize,
}

/// No test of significance is asked for: going back is cheap, and a second fault is not.
pub fn faults_more(cohort: Faults, rest: Faults) -> bool {
    cohort.faulted * rest.nodes.max(1) > rest.faulted * cohort.nodes
}

/// Under one plan, a request must have the same answer on every node and every time.
pub fn disagreement(samples: &[(&NodeName, &Sample)]) -> Option<String> {
    let mut first = BTreeMap::new();
    for &(node, sample) in samples {
        for &(request, digest) in sample.answers.keys() {
            let (earlier, other) = *first.entry((&sample.plan, request)).or_insert((digest, node));
            if earlier != digest {
                let whom = if other == node { "itself" } else { other.as_str() };
                return Some(format!("audits: {node} disagreed with {whom} on one request"));
            }
        }
    }
    None
}

/// Whether the node has given some answer twice.
pub fn is_audited(sample: &Sample) -> bool {
    sample.answers.values().any(|&times| times > 1)
}
