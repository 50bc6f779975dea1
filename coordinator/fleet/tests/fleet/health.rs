use crate::*;

fn states(fleet: &Fleet) -> Vec<NodeState> {
    fleet.nodes().map(|(_, node)| node.state()).collect()
}

fn kernels_off(fleet: &Fleet, class: &str) -> Vec<String> {
    fleet.rules(&DeviceClass(class.into())).map(|rule| rule.kernel.clone()).collect()
}

fn blame(fleet: &mut Fleet, link: &Link, kernel: &str, is_drill: bool) {
    close(fleet, &link.node, closing(Verdict::Kernel(kernel.into()), is_drill));
}

#[test]
fn at_most_half_are_held_out_and_the_rest_serve_on_their_safe_plans() {
    use NodeState::{Lost, Probation, Quarantined, Suspect};
    let (mut fleet, links) = fleet_of("abc");
    for link in links.iter().rev() {
        stand(&mut fleet, link, Standing::Suspect);
    }
    assert_eq!(states(&fleet), [Suspect, Suspect, Quarantined]);
    assert_eq!(turns(&mut fleet, 4), "abab");
    stand(&mut fleet, &links[2], Standing::Probation);
    assert_eq!(states(&fleet), [Suspect, Quarantined, Probation]);
    stand(&mut fleet, &links[2], Standing::Out);
    assert_eq!(states(&fleet), [Suspect, Suspect, Quarantined]);
    fleet.lose(&links[2]);
    fleet.lose(&links[0]);
    assert_eq!(states(&fleet), [Lost, Suspect, Lost], "a lone node serves");
}

#[test]
fn coordinators_that_heard_of_faults_in_another_order_hold_out_the_leaders_choice() {
    use NodeState::{Healthy, Quarantined, Suspect};
    let [mut leader, mut follower] = [[0, 1], [1, 0]].map(|order| {
        let (mut fleet, links) = fleet_of("abc");
        order.iter().for_each(|&index| stand(&mut fleet, &links[index], Standing::Suspect));
        fleet
    });
    assert_eq!(states(&follower), [Suspect, Quarantined, Healthy]);
    let granted = leader.memory();
    for fleet in [&mut leader, &mut follower] {
        fleet.adopt(granted.clone());
        assert_eq!(states(fleet), [Quarantined, Suspect, Healthy]);
    }
}

#[test]
fn a_node_that_is_out_is_worth_waiting_for_only_until_its_verdict() {
    let mut fleet = Fleet::default();
    for (has_open_incident, why) in [(true, NoPlace::Restarting), (false, NoPlace::Away)] {
        add(&mut fleet, "a", Replica { standing: Standing::Out, has_open_incident, ..replica() });
        assert_eq!(place(&mut fleet).unwrap_err(), why);
    }
}

#[test]
fn a_node_on_probation_gets_a_small_share_unless_the_rest_are_full() {
    let (mut fleet, links) = fleet_of("abc");
    stand(&mut fleet, &links[0], Standing::Probation);
    assert_eq!(turns(&mut fleet, 90).matches('a').count(), 10);
    let held: Vec<_> = (0..12).map(|_| place(&mut fleet).unwrap()).collect();
    assert_eq!(names(&held).matches('a').count(), 4);
}

#[test]
fn a_drain_lets_answers_finish_and_a_quarantine_recalls_them() {
    let (mut fleet, links) = fleet_of("a");
    let (name, running) = (&links[0].node, place(&mut fleet).unwrap());
    set_hold(&mut fleet, name, Some(Hold::Quarantine));
    assert!(running.slot.is_recalled());
    set_hold(&mut fleet, name, Some(Hold::Drain));
    assert!(!running.slot.is_recalled() && !fleet.is_ready());
    assert_eq!(states(&fleet), [NodeState::Draining]);
    drop(running);
    assert_eq!(states(&fleet), [NodeState::Drained]);
}

#[test]
fn holds_and_rules_outlast_a_restart_of_either_side() {
    let (mut fleet, links) = fleet_of("ab");
    set_hold(&mut fleet, &links[0].node, Some(Hold::Quarantine));
    links.iter().for_each(|link| blame(&mut fleet, link, "k", false));

    let mut fleet = Fleet::restore(fleet.memory());
    assert!(fleet.knows("m") && states(&fleet) == [NodeState::Lost]);
    fleet.tick(Duration::from_secs(60));
    assert!(fleet.knows("m"), "it is for the leader to say that a model has gone");
    amend(&mut fleet, |_| {});
    assert!(!fleet.knows("m"));
    let link = add(&mut fleet, "a", replica());
    assert_eq!(place(&mut fleet).unwrap_err(), NoPlace::Away);
    assert_eq!(kernels_off(&fleet, ""), ["k"]);

    assert_eq!(fleet.may_forget(&link.node), Err(HoldError::Linked(link.node.clone())));
    fleet.lose(&link);
    fleet.may_forget(&link.node).unwrap();
    amend(&mut fleet, |memory| memory.forget(&link.node));
    fleet.forget(&link.node);
    assert_eq!(fleet.may_forget(&link.node), Err(HoldError::Unknown(link.node.clone())));
    assert!(fleet.memory().holds.is_empty() && kernels_off(&fleet, "").is_empty());
}

#[test]
fn a_kernel_is_off_for_a_class_once_two_of_its_nodes_blame_it() {
    let (mut fleet, links) = fleet_of("abc");
    blame(&mut fleet, &links[0], "k", false);
    blame(&mut fleet, &links[0], "k", false);
    blame(&mut fleet, &links[1], "other", false);
    close(&mut fleet, &links[1].node, closing(Verdict::Node, false));
    assert_eq!((kernels_off(&fleet, ""), fleet.generation()), (vec![], 0));

    blame(&mut fleet, &links[1], "k", false);
    assert_eq!(kernels_off(&fleet, ""), ["k"]);
    assert!(kernels_off(&fleet, "another class").is_empty());
    fleet.report(&links[1], vec![Replica { generation: fleet.generation(), ..replica() }], 0);
    assert_eq!(turns(&mut fleet, 3), "bbb", "the others still run the kernel");
}

#[test]
fn clearing_a_drill_withdraws_its_rules_and_no_others() {
    let (mut fleet, links) = fleet_of("abc");
    for link in &links {
        blame(&mut fleet, link, "real", false);
        blame(&mut fleet, link, "real", true);
        blame(&mut fleet, link, "drilled", true);
    }
    amend(&mut fleet, |memory| memory.withdraw_drills(&links[0].node, &[DeviceClass::default()]));
    assert_eq!((kernels_off(&fleet, ""), fleet.generation()), (vec!["real".into()], 3));
}

#[test]
fn a_node_is_slow_only_when_far_behind_its_class_three_times_running() {
    let accused = |is_on_cpu, runs: &[[u32; 3]]| {
        let (mut fleet, links) = fleet_of("abc");
        let mut found = String::new();
        for (run, paces) in runs.iter().enumerate() {
            for (link, &micros_per_token) in links.iter().zip(paces) {
                let pace = Some(Pace { micros_per_token, runs: run as u64 });
                fleet.report(link, vec![Replica { pace, is_on_cpu, ..replica() }], 0);
            }
            for _ in 0..5 {
                found.extend(fleet.tick(Duration::ZERO).iter().map(|slow| slow.node.as_str()));
            }
        }
        found
    };
    let (even, lame, busy) = ([10, 10, 10], [10, 50, 10], [90, 90, 90]);
    assert_eq!(accused(true, &[even, lame, lame, lame]), "b");
    assert_eq!(accused(true, &[even, lame, lame, even, lame, lame, busy, busy, busy]), "");
    assert_eq!(accused(false, &[lame; 3]), "b");
    assert_eq!(accused(true, &[lame; 3]), "", "it may just have fewer cores");
}

#[test]
fn a_cpus_best_pace_counts_even_if_it_was_replaced_before_a_tick() {
    let (mut fleet, links) = fleet_of("ab");
    let mut found = Vec::new();
    for (runs, paces) in (0..).zip([[10, 10], [10, 50], [10, 50], [10, 50]]) {
        for (link, micros_per_token) in links.iter().zip(paces) {
            let pace = Some(Pace { micros_per_token, runs });
            fleet.report(link, vec![Replica { pace, is_on_cpu: true, ..replica() }], 0);
        }
        if runs > 0 {
            found.extend(fleet.tick(Duration::ZERO).into_iter().map(|slow| slow.node));
        }
    }
    assert_eq!(found, [links[1].node.clone()]);
}
