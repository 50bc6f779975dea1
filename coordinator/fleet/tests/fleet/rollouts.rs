//! The planner, on nodes that do as the test says.

use lazaret_fleet::flags::*;
use lazaret_fleet::rollout::RolloutState::{Done, Paused, Refused, RolledBack};
use lazaret_fleet::rollout::*;

use crate::flags::blame_class;
use crate::rig::{KERNEL, Rig, selector};
use crate::{fleet_of, replica, turns};

/// Under the brake, with a rollout begun that lifts it.
fn rolling(names: &str) -> Rig {
    let mut rig = Rig::of(names);
    rig.set(false, "");
    rig.start(true, "").unwrap();
    rig
}

fn fault(rig: &mut Rig, node: &str, kernel: Option<&str>) {
    let (id, fault, kernel) = (format!("on-{node}"), "nan".into(), kernel.map(Into::into));
    rig.node(node).last_incident = Some(LastIncident { id, opened_unix_millis: 5, fault, kernel });
}

fn rules(rig: &Rig) -> Vec<String> {
    rig.book.rules.iter().map(Rule::to_string).collect()
}

fn reason(rig: &mut Rig) -> String {
    rig.rollout().tracks[0].reason.clone()
}

#[test]
fn a_change_reaches_one_node_then_a_quarter_then_all_and_leaves_one_rule() {
    for (names, stages) in [
        ("a", &["", "a"][..]),
        ("abc", &["", "a", "abc"]),
        ("abcdefghi", &["", "a", "abc", "abcdefghi"]),
    ] {
        let mut rig = rolling(names);
        assert_eq!(rig.run(), stages);
        assert_eq!(rig.rollout().state(), Done);
        assert_eq!(rules(&rig), ["decode_split on for the whole fleet"]);
    }
}

#[test]
fn a_late_joiner_keeps_the_old_value_until_the_last_stage() {
    let mut rig = rolling("bcdef");
    rig.run_until(|rig| rig.on() == "b");
    rig.join("a", "m");
    let history = rig.run();
    assert_eq!(history[..2], ["b", "bc"]);
    assert!(history[2..].iter().all(|on| on.ends_with('a')), "{history:?}");
}

#[test]
fn a_refused_change_reaches_no_node() {
    let mut rig = rolling("abc");
    rig.refused.push("m");
    assert_eq!(rig.run(), [""]);
    assert_eq!(rig.rollout().state(), Refused);
    assert_eq!(rules(&rig), ["decode_split off everywhere (the brake)"]);
}

#[test]
fn each_model_and_class_ends_separately() {
    let mut rig = Rig::of("ab");
    rig.join("x", "n");
    // The brake holds this down, and lifting the brake for another model must not let it rise.
    rig.set(true, "model=n");
    rig.set(false, "");
    rig.join("c", "m").site.class.0 += " beta";
    rig.start(true, "").unwrap();
    rig.refused.push("n");
    rig.run();
    let states: Vec<_> = rig.rollout().tracks.iter().map(Track::state).collect();
    assert_eq!((states, rig.on()), (vec![Done, Done, Refused], "abc".into()));
    assert_eq!(
        rules(&rig),
        ["decode_split off for the whole fleet", "decode_split on for model m"]
    );
}

#[test]
fn a_fault_in_the_cohort_restores_the_earlier_rules_even_while_paused() {
    for is_paused in [false, true] {
        let mut rig = rolling("abcde");
        let before = rig.book.clone();
        rig.run_until(|rig| rig.on() == "ab");
        if is_paused {
            rig.rollout().pause(0, "paused");
        }
        fault(&mut rig, "b", None);
        rig.tick();
        assert_eq!(
            (rig.rollout().state(), rig.on(), &rig.book),
            (RolledBack, String::new(), &before)
        );
        assert_eq!(reason(&mut rig), "faults: b had nan (incident on-b)");
        assert_eq!(rig.rollout().tracks[0].gate, Some(Gate::Faults));
    }
}

#[test]
fn faults_that_the_rest_have_as_often_count_only_if_the_kernel_is_blamed() {
    for (blamed, state) in [(None, Done), (Some(KERNEL), RolledBack)] {
        let mut rig = rolling("ab");
        rig.run_until(|rig| rig.on() == "a");
        fault(&mut rig, "a", blamed);
        fault(&mut rig, "b", None);
        rig.run();
        assert_eq!(rig.rollout().state(), state);
    }
}

#[test]
fn missing_data_never_passes_and_the_deadline_says_what_is_missing() {
    let spoilers: [(fn(&mut Sample), _); 4] = [
        (|sample| sample.tokens = 99, "a has generated too few tokens"),
        (|sample| sample.canary_rounds = 0, "a has yet to pass its canaries"),
        (|sample| sample.answers.clear(), "a has yet to be audited"),
        (|sample| sample.plan.0 = "another".into(), "a has yet to give its readings"),
    ];
    let gates = [Gate::Sample, Gate::Canaries, Gate::Audits, Gate::Sample];
    for ((spoil, why), gate) in spoilers.into_iter().zip(gates) {
        let mut rig = rolling("abc");
        rig.spoil = Some(spoil);
        assert_eq!(rig.run(), ["", "a"]);
        assert_eq!(rig.rollout().state(), Paused);
        assert_eq!(reason(&mut rig), format!("its deadline passed at 1 node: {why}"));
        assert_eq!(rig.rollout().tracks[0].gate, Some(gate));
        rig.spoil = None;
        rig.resume();
        assert_eq!(rig.run(), ["a", "abc"]);
    }
}

#[test]
fn a_node_that_is_lost_with_the_change_holds_the_stage_until_the_operator_resumes() {
    let mut rig = rolling("abc");
    rig.run_until(|rig| rig.on() == "a");
    rig.node("a").presence = Presence::Lost;
    assert_eq!(rig.run(), ["a"]);
    assert!(reason(&mut rig).ends_with("a is lost"));
    rig.resume();
    assert_eq!(rig.run()[1], "b");
    assert_eq!(rig.rollout().state(), Done);
}

#[test]
fn two_answers_to_one_request_roll_it_back() {
    let mut rig = rolling("abc");
    rig.spoil = Some(|sample| sample.answers.extend([((0, 78), 1)]));
    assert_eq!(rig.run(), ["", "a", ""]);
    assert_eq!(reason(&mut rig), "audits: a disagreed with itself on one request");
    assert_eq!(rig.rollout().tracks[0].gate, Some(Gate::Audits));
}

#[test]
fn a_cohort_slower_than_the_rest_is_judged_against_itself() {
    for (is_the_kernel, state) in [(false, Done), (true, RolledBack)] {
        let mut rig = rolling("abc");
        rig.slow.push("a");
        rig.run_until(|rig| rig.on() == "a" && rig.rollout().tracks[0].exam.is_some());
        let timing = rig.rollout().tracks[0].exam.clone().unwrap().timing;
        assert_eq!(timing, Some(Shape { streams: 4, depth: 64 }));
        rig.refused.extend(is_the_kernel.then_some("m"));
        rig.run();
        assert_eq!(rig.rollout().state(), state);
    }
}

#[test]
fn off_succeeds_although_it_is_slower() {
    let mut rig = Rig::of("abc");
    rig.slow.push("a");
    rig.start(false, "").unwrap();
    rig.run_until(|rig| rig.on() == "bc");
    rig.refused.push("m");
    assert_eq!(rig.run(), ["bc", ""]);
    assert_eq!(rules(&rig), ["decode_split off for the whole fleet"]);
}

#[test]
fn blame_is_lifted_on_the_nodes_reached_and_comes_back_with_an_abort() {
    for is_aborted in [false, true] {
        let mut rig = Rig::of("abc");
        rig.kernel("a").blamed_in = vec!["1".into()];
        rig.kernel("b").blamed_in = vec!["2".into()];
        blame_class(&mut rig, ["1", "2"]);
        rig.start(true, "").unwrap();
        assert_eq!(rig.run_until(|rig| !rig.on().is_empty()), ["", "a"]);
        if is_aborted {
            rig.rollout().abort(0, "aborted");
        }
        rig.run();
        rig.obey();
        assert_eq!(rig.on(), if is_aborted { "" } else { "abc" });
    }
}

#[test]
fn pins_and_rules_for_nodes_are_left_alone_and_wider_rules_give_way() {
    let mut rig = Rig::of("abc");
    rig.join("h", "m").site.engine = Engine::LlamaServer;
    *rig.kernel("a") = KernelState { pinned: true, ..KernelState::default() };
    rig.set(false, "node=b");
    rig.set(false, "driver=radv");
    rig.start(true, "model=m").unwrap();
    let left_out: String = rig.rollout().left_out.iter().map(|it| it.node.as_str()).collect();
    assert_eq!((&*left_out, rig.run()), ("abh", vec![String::new(), "c".into()]));
    assert_eq!((rig.rollout().state(), rig.on()), (Done, "c".into()));

    // What the rollout wrote for the class does not outlast the operator's word on the model.
    rig.set(false, "model=m");
    assert_eq!(rig.on(), "");
    assert!(matches!(rig.start(true, "node=a"), Err(StartError::AllLeftOut(..))));
    assert!(matches!(rig.start(true, "node=z"), Err(StartError::NoMatch(_))));
}

#[test]
fn rollouts_of_one_kernel_may_not_overlap() {
    let mut rig = Rig::of("a");
    rig.join("b", "n");
    rig.start(true, "model=m").unwrap();
    for parts in ["", "model=m", "node=b", "rack=1"] {
        assert!(matches!(rig.start(false, parts), Err(StartError::Overlaps { .. })), "{parts}");
    }
    rig.start(false, "model=n").unwrap();
}

#[test]
fn the_brake_ends_a_rollout_and_so_does_an_off_that_it_would_override() {
    let mut rig = Rig::of("ab");
    rig.start(true, "model=m").unwrap();
    for (on, parts, ends) in [
        (false, "", true),
        (false, "device=vulkan", true),
        (false, "model=n", false),
        (false, "node=a", false),
        (true, "", false),
    ] {
        let rule = rig.set(on, parts);
        assert_eq!(rig.rollout().yields_to(&rule), ends, "{parts}");
    }
    assert!(rig.book.unset(KERNEL, &selector("node=a")));
}

#[test]
fn a_node_gets_no_requests_while_it_qualifies_and_its_share_once_it_has_the_change() {
    let (mut rig, (mut fleet, links)) = (rolling("abc"), fleet_of("abc"));
    rig.tick();
    fleet.follow_rollouts(&rig.rollouts);
    assert_eq!(turns(&mut fleet, 6), "bcbcbc");

    // With a request from another coordinator on it, it is never the cheapest.
    fleet.report(&links[0], vec![replica()], 1);
    rig.run_until(|rig| rig.on() == "a");
    fleet.follow_rollouts(&rig.rollouts);
    assert_eq!(turns(&mut fleet, 6), "abcabc");
    rig.run();
    fleet.follow_rollouts(&rig.rollouts);
    assert_eq!(turns(&mut fleet, 6), "bcbcbc");
}

#[test]
fn a_llama_server_node_takes_part_only_where_it_can_change() {
    let mut rig = Rig::of("a");
    rig.join("h", "m").site.engine = Engine::LlamaServer;
    rig.obey();
    let plain = rig.join("p", "m");
    (plain.site.engine, plain.kernels) = (Engine::LlamaServer, Default::default());
    for (on, parts, members) in
        [(false, "", "a"), (true, "", "a"), (true, "engine=llama-server", "h")]
    {
        rig.start(on, parts).unwrap();
        let tracks = rig.rollouts.remove(0).tracks;
        let found = tracks.iter().flat_map(|track| &track.members).map(|node| node.as_str());
        assert_eq!(found.collect::<String>(), members);
    }
}

#[test]
fn a_node_that_is_lost_during_anothers_exam_is_not_overlooked() {
    let mut rig = rolling("ab");
    rig.run_until(|rig| rig.on() == "ab" && rig.rollout().tracks[0].exam.is_some());
    rig.node("b").presence = Presence::Lost;
    rig.run();
    assert_eq!(reason(&mut rig), "its deadline passed at 100%: b is not healthy");
}
