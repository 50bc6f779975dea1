//! The fleet, driven by hand.

#![cfg(test)]

mod audits;
mod catalogue;
mod flags;
mod gates;
mod harbour;
mod health;
mod limiter;
mod membership;
mod poison;
mod rig;
mod rollouts;
mod routing;
mod simulation;
mod stowage;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lazaret_fleet::*;

static NO_PREFIX: LazyLock<Prefix> = LazyLock::new(Prefix::default);

fn replica() -> Replica {
    Replica {
        model: "m".into(),
        content: ContentHash("files".into()),
        state: ReplicaState::Ready,
        plan: PlanHash("plan".into()),
        context: 100,
        slots: 4,
        kv_tokens: 10_000,
        ..Replica::default()
    }
}

fn add(fleet: &mut Fleet, name: &str, replica: Replica) -> Link {
    let link = fleet.join(name.parse().unwrap(), Instance(1)).unwrap();
    assert!(fleet.report(&link, vec![replica], 0));
    link
}

fn fleet_of(names: &str) -> (Fleet, Vec<Link>) {
    let mut fleet = Fleet::default();
    let links = names.chars().map(|name| add(&mut fleet, &name.to_string(), replica())).collect();
    (fleet, links)
}

fn stand(fleet: &mut Fleet, link: &Link, standing: Standing) {
    let has_open_incident = standing == Standing::Suspect;
    fleet.report(link, vec![Replica { standing, has_open_incident, ..replica() }], 0);
}

fn closing(verdict: Verdict, is_drill: bool) -> Closing {
    let vote = Vote { incident: "1".into(), is_drill };
    Closing { model: "m".into(), class: DeviceClass::default(), verdict, vote }
}

/// As a coordinator does, by way of the store.
fn amend(fleet: &mut Fleet, change: impl FnOnce(&mut Memory)) {
    let mut memory = fleet.memory();
    change(&mut memory);
    memory.settle_rules();
    fleet.adopt(memory);
}

fn set_hold(fleet: &mut Fleet, name: &NodeName, hold: Option<Hold>) {
    amend(fleet, |memory| {
        memory.holds.remove(name);
        memory.holds.extend(hold.map(|hold| (name.clone(), hold)));
    });
}

fn close(fleet: &mut Fleet, node: &NodeName, closing: Closing) {
    fleet.close_incident(node, &closing.verdict);
    amend(fleet, |memory| memory.vote(node, closing));
}

/// For a prompt that no other request has.
fn demand(like: &Replica) -> Demand<'_> {
    static PROMPTS: AtomicU64 = AtomicU64::new(1 << 32);
    let fingerprint = Fingerprint(PROMPTS.fetch_add(1, Ordering::Relaxed).into());
    Demand {
        needs_native: false,
        model: &like.model,
        content: &like.content,
        tokens: 10,
        plan: None,
        passed_over: &[],
        prefix: &NO_PREFIX,
        identity: Identity { fingerprint, request_id: "r" },
    }
}

/// Where requests go that are sent one after another.
fn turns(fleet: &mut Fleet, count: usize) -> String {
    (0..count).map(|_| place(fleet).unwrap().node.to_string()).collect()
}

fn place(fleet: &mut Fleet) -> Result<Placement, NoPlace> {
    fleet.place(demand(&replica()))
}

fn names(placements: &[Placement]) -> String {
    placements.iter().map(|placement| placement.node.as_str()).collect()
}
