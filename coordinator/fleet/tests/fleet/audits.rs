use lazaret_fleet::audit::{Finding, Run, chance, judge};

use crate::*;

#[test]
fn runs_that_differ_accuse_whoever_no_other_node_bears_out() {
    for (runs, expected) in [
        ("a1 b1", "agreed"),
        ("a1 a1", "agreed"),
        ("a1 b2", "undecided"),
        ("a1 a2", "a"),
        ("a1 b2 c2", "a"),
        ("a1 b2 c1", "b"),
        ("a1 b2 a2", "a"),
        ("a1 b2 a1", "ab"),
        ("a1 b2 c3", "abc"),
    ] {
        let run =
            |it: &str| Run { node: it[..1].parse().unwrap(), digest: it[1..].parse().unwrap() };
        let finding = match judge(&runs.split(' ').map(run).collect::<Vec<_>>()) {
            Finding::Agreed => "agreed".into(),
            Finding::Undecided => "undecided".into(),
            Finding::Accused(nodes) => nodes.iter().map(NodeName::as_str).collect::<String>(),
        };
        assert_eq!(finding, expected, "{runs}");
    }
}

#[test]
fn audits_cost_their_share_of_the_work_even_when_most_of_it_was_cached() {
    assert_eq!(chance(0.01, 1000, 0) * 1000.0, 10.0);
    assert_eq!(chance(0.01, 1000, 900) * 1000.0, 1.0);
}

#[test]
fn an_audit_goes_to_a_twin_in_service_or_else_back_to_its_own_node() {
    let (mut fleet, links) = fleet_of("ab");
    add(&mut fleet, "c", Replica { plan: PlanHash("another".into()), ..replica() });
    let used = [links[0].node.clone()];
    let auditor = |fleet: &Fleet| fleet.place_audit("m", &replica().plan, 10, &used).map(|p| p.0);
    assert_eq!(auditor(&fleet).as_ref(), Some(&links[1].node));
    set_hold(&mut fleet, &links[1].node, Some(Hold::Drain));
    assert_eq!(auditor(&fleet).as_ref(), Some(&links[0].node));
    fleet.report(&links[0], vec![replica()], 4);
    assert_eq!(auditor(&fleet), None, "it takes no slot that a client is waiting for");
}
