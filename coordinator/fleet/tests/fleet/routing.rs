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
    assert_eq!(turns(&mut fleet, 4), "abab");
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

fn roomy() -> Replica {
    Replica { context: 9000, slots: 32, ..replica() }
}

fn send(fleet: &mut Fleet, salt: &str, prompt: &[u32]) -> Placement {
    let (like, prefix) = (replica(), &Prefix::new(salt, prompt));
    fleet.place(Demand { prefix, tokens: prompt.len() as u32, ..demand(&like) }).unwrap()
}

#[test]
fn a_conversation_returns_to_its_node_while_that_has_its_prefix() {
    let mut fleet = Fleet::default();
    let links = ["a", "b", "c"].map(|name| add(&mut fleet, name, roomy()));
    let talk: Vec<u32> = (0..4000).collect();
    let first = send(&mut fleet, "", &talk[..200]);
    for end in [500, 1500, 4000] {
        assert_eq!(send(&mut fleet, "", &talk[..end]).node, first.node);
    }
    drop(first);
    assert_eq!(send(&mut fleet, "another salt", &talk).node.as_str(), "b");

    fleet.report(&links[0], vec![Replica { state: ReplicaState::Restarting, ..roomy() }], 0);
    fleet.report(&links[0], vec![roomy()], 0);
    assert_eq!(send(&mut fleet, "", &talk).node.as_str(), "c", "a restart empties the cache");
}

#[test]
fn a_prefix_that_later_prompts_have_pushed_out_draws_nothing() {
    let mut fleet = Fleet::default();
    add(&mut fleet, "a", roomy());
    for first in 0..4 {
        send(&mut fleet, "", &[first; 4000]);
    }
    add(&mut fleet, "b", roomy());
    assert_eq!(names(&[3, 0].map(|first| send(&mut fleet, "", &[first; 4000]))), "ab");
}

#[test]
fn a_prefix_outlasts_any_number_of_prompts_on_other_nodes() {
    let mut fleet = Fleet::default();
    let links = ["a", "b", "c"].map(|name| add(&mut fleet, name, roomy()));
    let home = send(&mut fleet, "", &[0; 4000]).node;
    let (like, passed_over) = (replica(), std::slice::from_ref(&home));
    for first in 1..200 {
        let prefix = &Prefix::new("", &[first; 4000]);
        fleet.place(Demand { prefix, tokens: 4000, passed_over, ..demand(&like) }).unwrap();
    }
    // Now the others have been longer without work.
    let others: Vec<_> = links.into_iter().map(|it| it.node).filter(|it| *it != home).collect();
    fleet.place(Demand { passed_over: &others, ..demand(&like) }).unwrap();
    assert_eq!(send(&mut fleet, "", &[0; 4000]).node, home);
}

#[test]
fn a_hot_prefix_spreads_before_its_node_is_full() {
    let mut fleet = Fleet::default();
    drop(["a", "b", "c"].map(|name| add(&mut fleet, name, roomy())));
    let held: Vec<_> = (0..48).map(|_| send(&mut fleet, "", &[7; 8000])).collect();
    assert!(names(&held).starts_with("aaaa"));
    assert_eq!(fleet.nodes().map(|(_, node)| node.placed()).collect::<Vec<_>>(), [16; 3]);
}

#[test]
fn a_faster_node_gets_more_but_noise_moves_nothing() {
    for (micros, expected) in [([100, 130], 12..13), ([100, 200], 16..20)] {
        let mut fleet = Fleet::default();
        for (name, micros_per_token) in ["a", "b"].into_iter().zip(micros) {
            let pace = Some(Pace { micros_per_token, runs: 1 });
            add(&mut fleet, name, Replica { pace, ..roomy() });
        }
        fleet.tick(Duration::ZERO);
        let held: Vec<_> = (0..24).map(|_| place(&mut fleet).unwrap()).collect();
        assert!(expected.contains(&names(&held).matches('a').count()), "{}", names(&held));
    }
}

#[test]
fn work_that_only_the_native_engine_does_goes_to_no_other() {
    let (mut fleet, like) = (Fleet::default(), replica());
    let scoring = Demand { needs_native: true, ..demand(&like) };
    add(&mut fleet, "a", Replica { is_llama_server: true, ..replica() });
    assert_eq!(fleet.place(scoring).unwrap_err(), NoPlace::Nowhere);
    assert!(fleet.place_audit(&like.model, &like.plan, 1, &[]).is_none());
    add(&mut fleet, "b", replica());
    let places = [(); 3].map(|()| fleet.place(scoring).unwrap());
    assert!(places.iter().all(|place| place.node.to_string() == "b"));
}
