//! Chooses the suspects that are held out for experiments. A fault that strikes every node must
//! not empty the fleet, so the rest serve on their safe plans.

use std::collections::BTreeMap;

use crate::{Berth, Fleet, NodeName, Standing};

#[derive(Default)]
struct Muster {
    in_service: u32,
    out: u32,
    /// Each suspect's place in the queue.
    suspects: Vec<(bool, u64)>,
}

impl Fleet {
    /// Those that are held out and those that are out by their own word are together at most half
    /// of a model's nodes. Suspects that the leader has chosen go first, so that coordinators agree.
    /// The rest follow in the order in which they fell, so that none waits for the store.
    pub(crate) fn settle_cap(&mut self) {
        let rank = |name: &NodeName, berth: &Berth| {
            let subject = (name.clone(), berth.replica.model.clone());
            (!self.experiments.contains(&subject), berth.suspect_since)
        };
        let mut musters = BTreeMap::new();
        for (name, node, berth) in self.berths() {
            let replica = &berth.replica;
            if node.is_in_service(berth) && !self.is_shadowed(&replica.model, &replica.content) {
                let muster: &mut Muster = musters.entry(replica.model.as_str()).or_default();
                muster.in_service += 1;
                match replica.standing {
                    Standing::Out => muster.out += 1,
                    Standing::Suspect => muster.suspects.push(rank(name, berth)),
                    Standing::Healthy | Standing::Probation => {}
                }
            }
        }
        let chosen = |(model, mut muster): (&str, Muster)| {
            muster.suspects.sort_unstable();
            muster.suspects.truncate((muster.in_service / 2).saturating_sub(muster.out) as usize);
            (model.to_owned(), muster)
        };
        let musters: BTreeMap<_, _> = musters.into_iter().map(chosen).collect();
        for (name, node) in &mut self.nodes {
            for berth in &mut node.berths {
                let muster = musters.get(&berth.replica.model);
                berth.peers = muster.map_or(0, |muster| muster.in_service);
                berth.is_held_out = berth.replica.standing == Standing::Suspect
                    && muster.is_some_and(|m| m.suspects.binary_search(&rank(name, berth)).is_ok());
            }
        }
    }
}
