//! The fleet, driven by hand.

#![cfg(test)]

mod membership;
mod routing;

use lazaret_fleet::{
    ContentHash, Demand, Fleet, Instance, Link, NoPlace, Placement, PlanHash, Replica, ReplicaState,
};

fn replica() -> Replica {
    Replica {
        model: "m".into(),
        content: ContentHash("files".into()),
        state: ReplicaState::Ready,
        plan: PlanHash("plan".into()),
        context: 100,
        slots: 4,
    }
}

fn add(fleet: &mut Fleet, name: &str, replica: Replica) -> Link {
    let link = fleet.join(name.parse().unwrap(), Instance(1)).unwrap();
    assert!(fleet.report(&link, vec![replica], 0));
    link
}

fn demand(like: &Replica) -> Demand<'_> {
    Demand { model: &like.model, content: &like.content, tokens: 10, plan: None, passed_over: &[] }
}

fn place(fleet: &mut Fleet) -> Result<Placement, NoPlace> {
    fleet.place(demand(&replica()))
}

fn names(placements: &[Placement]) -> String {
    placements.iter().map(|placement| placement.node.as_str()).collect()
}
