use crate::*;

const PROMPT: Fingerprint = Fingerprint(1);

fn copy(fleet: &mut Fleet, request_id: &str) -> Result<Placement, NoPlace> {
    let identity = Identity { fingerprint: PROMPT, request_id };
    fleet.place(Demand { identity, ..demand(&replica()) })
}

/// Ends a placement in a fault, which makes a suspect of its node.
fn strike(fleet: &mut Fleet, links: &[Link], at: Placement, fault: u64) {
    stand(fleet, links.iter().find(|link| link.node == at.node).unwrap(), Standing::Suspect);
    let caught = Caught { node: at.node, fault, generated: 20, was_alone: at.is_alone };
    fleet.catch(Identity { fingerprint: PROMPT, request_id: "r" }, caught);
}

fn strikes(fleet: &mut Fleet, links: &[Link], count: u64) -> String {
    let one = |fault| {
        let at = copy(fleet, "r").unwrap();
        let name = if at.is_alone { at.node.as_str().to_uppercase() } else { at.node.to_string() };
        strike(fleet, links, at, fault);
        name
    };
    (0..count).map(one).collect()
}

#[test]
fn a_poison_request_costs_two_nodes_at_most_and_is_then_refused_for_an_hour() {
    let (mut fleet, links) = fleet_of("abc");
    assert_eq!(strikes(&mut fleet, &links, 4), "abAA");
    assert_eq!(copy(&mut fleet, "later").unwrap_err(), NoPlace::OnTrial);
    close(&mut fleet, &links[0].node, closing(Verdict::Request("r".into()), false));
    fleet.tick(Duration::from_secs(3599));
    assert_eq!(copy(&mut fleet, "later").unwrap_err(), NoPlace::Banned);
    assert!(place(&mut fleet).is_ok());
    fleet.tick(Duration::from_secs(3600));
    assert!(!copy(&mut fleet, "later").unwrap().is_alone);
}

#[test]
fn copies_sent_at_once_keep_to_two_nodes_until_one_has_a_token() {
    let (mut fleet, _) = fleet_of("abcd");
    let held: Vec<_> = (0..6).map(|_| copy(&mut fleet, "r").unwrap()).collect();
    assert_eq!(names(&held), "ababab");
    fleet.vouch(PROMPT, held[0].proof_at);
    assert_eq!(names(&[(); 2].map(|()| copy(&mut fleet, "r").unwrap())), "cd");
}

#[test]
fn copies_do_not_wait_for_one_on_a_node_that_is_lost() {
    let (mut fleet, links) = fleet_of("abc");
    let _stranded = [(); 2].map(|()| copy(&mut fleet, "r").unwrap());
    assert!(fleet.lose(&links[0]) && fleet.lose(&links[1]));
    assert_eq!(copy(&mut fleet, "r").unwrap().node, links[2].node);
}

#[test]
fn copies_wait_while_one_runs_alone_and_go_free_once_it_is_past_the_faults() {
    let (mut fleet, links) = fleet_of("abc");
    strikes(&mut fleet, &links, 2);
    let alone = copy(&mut fleet, "r").unwrap();
    assert!(copy(&mut fleet, "r").is_ok(), "its other choices would wait for ever");
    fleet.vouch(PROMPT, Some(20));
    assert_eq!(copy(&mut fleet, "other").unwrap_err(), NoPlace::OnTrial);
    fleet.vouch(PROMPT, alone.proof_at);
    assert!(!copy(&mut fleet, "other").unwrap().is_alone);
}

#[test]
fn one_fault_counts_once_however_many_copies_it_catches() {
    let (mut fleet, links) = fleet_of("a");
    for at in [(); 3].map(|()| copy(&mut fleet, "r").unwrap()) {
        strike(&mut fleet, &links, at, 7);
    }
    assert!(!copy(&mut fleet, "r").unwrap().is_alone);
}

#[test]
fn a_request_is_not_charged_with_faults_that_no_experiment_puts_on_it() {
    let (mut fleet, links) = fleet_of("a");
    assert_eq!(strikes(&mut fleet, &links, 4), "aaAA");
    stand(&mut fleet, &links[0], Standing::Probation);
    assert_eq!(copy(&mut fleet, "r").unwrap_err(), NoPlace::GivenUp);
    close(&mut fleet, &links[0].node, closing(Verdict::Kernel("k".into()), false));
    assert!(!copy(&mut fleet, "r").unwrap().is_alone);
}
