use crate::*;

#[test]
fn load_is_shared_by_size_and_ends_with_its_guards() {
    let mut fleet = Fleet::default();
    add(&mut fleet, "a", Replica { slots: 2, ..replica() });
    add(&mut fleet, "b", Replica { slots: 6, ..replica() });
    let held: Vec<_> = (0..8).map(|_| place(&mut fleet).unwrap()).collect();
    let placed = |fleet: &Fleet| fleet.nodes().map(|(_, node)| node.placed()).collect::<Vec<_>>();
    assert_eq!(placed(&fleet), [2, 6]);
    drop(held);
    assert_eq!(placed(&fleet), [0, 0]);
}

#[test]
fn idle_nodes_take_turns() {
    let mut fleet = Fleet::default();
    add(&mut fleet, "a", replica());
    add(&mut fleet, "b", replica());
    let turns: String = (0..4).map(|_| place(&mut fleet).unwrap().node.to_string()).collect();
    assert_eq!(turns, "abab");
}

#[test]
fn load_from_other_coordinators_counts() {
    let mut fleet = Fleet::default();
    let busy = add(&mut fleet, "a", replica());
    add(&mut fleet, "b", replica());
    fleet.report(&busy, vec![replica()], 2);
    assert_eq!(names(&[(); 3].map(|()| place(&mut fleet).unwrap())), "bba");
}

#[test]
fn a_request_goes_only_where_the_context_has_room_for_a_token() {
    let (mut fleet, like) = (Fleet::default(), replica());
    add(&mut fleet, "a", replica());
    add(&mut fleet, "b", Replica { context: 200, ..replica() });
    let mut at = |tokens| fleet.place(Demand { tokens, ..demand(&like) });
    assert_eq!(names(&[100, 100, 99].map(|tokens| at(tokens).unwrap())), "bba");
    assert_eq!(at(200).unwrap_err(), NoPlace::Nowhere);
}

#[test]
fn an_answer_goes_on_under_its_own_plan_even_on_a_busier_node() {
    let (mut fleet, like) = (Fleet::default(), replica());
    add(&mut fleet, "a", Replica { plan: PlanHash("another".into()), ..replica() });
    let same = add(&mut fleet, "b", replica());
    fleet.report(&same, vec![replica()], 3);
    let resumed = Demand { plan: Some(&like.plan), ..demand(&like) };
    assert_eq!(fleet.place(resumed).unwrap().node, same.node);
    let elsewhere = fleet.place(Demand { passed_over: &[same.node], ..resumed });
    assert_eq!(elsewhere.unwrap().node.as_str(), "a");
}

#[test]
fn a_request_with_no_place_is_given_the_most_hopeful_reason() {
    let (mut fleet, like) = (Fleet::default(), replica());
    assert_eq!(place(&mut fleet).unwrap_err(), NoPlace::Nowhere);
    add(&mut fleet, "z", Replica { state: ReplicaState::Loading, ..replica() });
    assert_eq!(place(&mut fleet).unwrap_err(), NoPlace::Away);
    add(&mut fleet, "b", Replica { state: ReplicaState::Restarting, ..replica() });
    assert_eq!(place(&mut fleet).unwrap_err(), NoPlace::Restarting);
    let ready = add(&mut fleet, "a", replica());
    let tried = Demand { passed_over: &[ready.node], ..demand(&like) };
    assert_eq!(fleet.place(tried).unwrap_err(), NoPlace::PassedOver);
}
