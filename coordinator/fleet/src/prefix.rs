//! Guesses how much of a prompt each node has cached, from where earlier prompts were sent.
//! A wrong guess costs time and nothing else.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::{Berth, NodeName};

/// The distance between the first marks. Later ones are an eighth of an octave apart, so a long
/// prompt has few, and all prompts have theirs at the same positions.
const FINEST_STEP: usize = 32;
const MARKS_AN_OCTAVE: usize = 8;
/// Marks in each of the index's two generations.
const GENERATION: usize = 1 << 16;
/// The fewest marks that are worth looking through for those that no cache has any more.
const FIRST_SWEEP: usize = 1 << 10;
/// A prefix that more nodes than this have is easy to find anyway.
const MOST_HOLDERS: usize = 32;

/// A prompt's hashes up to several positions, from which its text cannot be read back.
#[derive(Clone, Debug, Default)]
pub struct Prefix(Vec<Mark>);

#[derive(Clone, Copy, Debug)]
struct Mark {
    tokens: u32,
    hash: u64,
}

/// How far a replica's cache has turned over.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Odometer {
    /// Changes when the cache is emptied.
    pub epoch: u64,
    pub tokens_written: u64,
}

#[derive(Debug, Default)]
pub(crate) struct PrefixIndex {
    young: BTreeMap<u64, Vec<(NodeName, Odometer)>>,
    old: BTreeMap<u64, Vec<(NodeName, Odometer)>>,
    marks_after_sweep: usize,
}

impl Prefix {
    /// Prompts share marks only within one `scope`: the model, and the cache's salt.
    pub fn new(scope: impl Hash, prompt: &[u32]) -> Self {
        let mut hasher = DefaultHasher::new();
        scope.hash(&mut hasher);
        let (mut marks, mut start, mut step) = (Vec::new(), 0, FINEST_STEP);
        while let Some(run) = prompt.get(start..start + step) {
            run.hash(&mut hasher);
            start += step;
            marks.push(Mark { tokens: start as u32, hash: hasher.finish() });
            step = step.max((1 << start.ilog2()) / MARKS_AN_OCTAVE);
        }
        Self(marks)
    }
}

impl PrefixIndex {
    /// For each node that was sent some of `prefix`: how many tokens, and its odometer then.
    pub fn holders(&self, prefix: &Prefix) -> BTreeMap<&NodeName, Vec<(u32, Odometer)>> {
        let mut found = BTreeMap::<_, Vec<_>>::new();
        for mark in &prefix.0 {
            let Some(holders) = self.young.get(&mark.hash).or(self.old.get(&mark.hash)) else {
                break;
            };
            for (node, then) in holders {
                found.entry(node).or_default().push((mark.tokens, *then));
            }
        }
        found
    }

    pub fn cached_on(&self, prefix: &Prefix, node: &NodeName, berth: &Berth) -> u32 {
        self.holders(prefix).get(node).map_or(0, |marks| berth.longest_kept(marks))
    }

    pub fn note(&mut self, prefix: &Prefix, node: &NodeName, now: Odometer) {
        if self.young.len() >= GENERATION {
            self.old = std::mem::take(&mut self.young);
        }
        for mark in &prefix.0 {
            let inherited = || self.old.remove(&mark.hash).unwrap_or_else(|| Vec::with_capacity(1));
            let holders = self.young.entry(mark.hash).or_insert_with(inherited);
            holders.retain(|(holder, _)| holder != node);
            if holders.len() == MOST_HOLDERS {
                holders.remove(0);
            }
            holders.push((node.clone(), now));
        }
    }

    /// Forgets what has left its node's cache, each time the index has doubled. So its size follows
    /// that of the fleet's caches, and not the number of requests.
    pub fn sweep(&mut self, is_kept: impl Fn(&NodeName, &Odometer) -> bool) {
        if self.marks() < FIRST_SWEEP.max(2 * self.marks_after_sweep) {
            return;
        }
        for generation in [&mut self.young, &mut self.old] {
            generation.retain(|_, holders| {
                holders.retain(|(node, then)| is_kept(node, then));
                !holders.is_empty()
            });
        }
        self.marks_after_sweep = self.marks();
    }

    fn marks(&self) -> usize {
        self.young.len() + self.old.len()
    }
}

impl Berth {
    /// The longest of the prefixes that it was sent which should still be in its cache.
    pub(crate) fn longest_kept(&self, marks: &[(u32, Odometer)]) -> u32 {
        marks.iter().rfind(|(_, then)| self.has_kept(then)).map_or(0, |(tokens, _)| *tokens)
    }

    pub(crate) fn has_kept(&self, then: &Odometer) -> bool {
        let written_since = self.cache.tokens_written.saturating_sub(then.tokens_written);
        then.epoch == self.cache.epoch && written_since < self.replica.kv_tokens
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_keeps_what_caches_hold_and_little_else() {
        let [busy, idle] = ["busy", "idle"].map(|name| name.parse::<NodeName>().unwrap());
        let prefix = |first: u64| Prefix::new("", &[first as u32; 64]);
        let mut index = PrefixIndex::default();
        index.note(&prefix(0), &idle, Odometer::default());
        for now in 1..=10_000 {
            index.note(&prefix(now), &busy, Odometer { epoch: 0, tokens_written: now });
            index.sweep(|node, then| *node == idle || now - then.tokens_written < 100);
            assert!(index.marks() <= FIRST_SWEEP);
        }
        assert_eq!(index.holders(&prefix(0))[&idle].len(), 2);
        assert_eq!(index.holders(&prefix(9901))[&busy].len(), 2);
    }
}
