//! Who wins, and how changes are taken back.

use lazaret_fleet::flags::*;
use lazaret_fleet::{Blame, Vote};

use crate::rig::{KERNEL, Rig, selector};

pub fn blame_class(rig: &mut Rig, incidents: [&str; 2]) {
    let vote = |(node, id): (&str, &str)| {
        (node.parse().unwrap(), Vote { incident: id.into(), is_drill: false })
    };
    let votes = ["a", "b"].into_iter().zip(incidents).map(vote).collect();
    let (model, class) = ("m".into(), rig.node("a").site.class.clone());
    rig.blames = vec![Blame { model, class, kernel: KERNEL.into(), votes, rule_since: Some(1) }];
    rig.obey();
}

fn ruling(rig: &mut Rig) -> (bool, &str) {
    rig.obey();
    let state = rig.kernel("a");
    (state.on, &state.reason)
}

#[test]
fn each_rank_beats_those_below_it_and_says_why() {
    let mut rig = Rig::of("a");
    assert_eq!(ruling(&mut rig), (true, "the default"));
    for (on, parts, scope) in [
        (true, "", "the whole fleet"),
        (false, "engine=native", "engine native"),
        (true, "model=m", "model m"),
        (false, "device=radeon", "device radeon"),
        (true, "driver=radv", "driver radv"),
        (false, "rack=1", "label rack=1"),
        (true, "node=a", "node a"),
    ] {
        rig.set(on, parts);
        assert_eq!(ruling(&mut rig), (on, &*format!("the rule for {scope}")));
    }
    rig.kernel("a").blamed_in = vec!["7".into()];
    assert_eq!(ruling(&mut rig), (false, "blamed in incident 7"));
    rig.set(false, "");
    assert_eq!(ruling(&mut rig), (false, "the brake"));
    *rig.kernel("a") = KernelState { on: true, pinned: true, ..KernelState::default() };
    assert!(ruling(&mut rig).0);
}

#[test]
fn a_tie_goes_to_off_and_a_further_part_breaks_it() {
    for (first, second) in [(true, false), (false, true)] {
        let mut rig = Rig::of("a");
        rig.set(first, "rack=1");
        rig.set(second, "zone=x");
        assert_eq!(rig.on(), "");
        rig.set(true, "zone=x model=m");
        assert_eq!(rig.on(), "a");
    }
}

#[test]
fn a_selector_matches_only_if_every_part_does() {
    let site = Rig::of("a").node("a").site.clone();
    for parts in
        ["device=vulkan", "device=vulkan:0", "device=1002:1586", "device=8060s driver=25.1"]
    {
        assert!(selector(parts).matches(&site), "{parts}");
    }
    for parts in
        ["device=vulkan:1", "device=cpu", "driver=25.2", "rack=2", "row=1", "node=a model=n"]
    {
        assert!(!selector(parts).matches(&site), "{parts}");
    }
}

#[test]
fn on_reaches_llama_server_only_by_naming_it_and_the_brake_reaches_it_anyway() {
    let mut rig = Rig::of("a");
    rig.join("h", "m").site.engine = Engine::LlamaServer;
    rig.set(true, "");
    rig.set(true, "node=h");
    assert_eq!(rig.on(), "a");
    rig.set(true, "engine=llama-server");
    assert_eq!(rig.on(), "ah");
    let brake = rig.set(false, "");
    assert_eq!(rig.on(), "");

    // To llama-server, a native kernel's name would be a substring of its own.
    let (site, other) = (rig.node("h").site.clone(), Rule { kernel: "matvec".into(), ..brake });
    rig.book.set(other);
    assert_eq!(rig.world().law.rulings(&site, "matvec"), []);
}

#[test]
fn a_pardon_lifts_known_blame_where_it_selects_and_a_new_verdict_stands() {
    let mut rig = Rig::of("abc");
    rig.kernel("a").blamed_in = vec!["1".into()];
    blame_class(&mut rig, ["1", "2"]);
    let rule = rig.set(true, "node=a");
    assert_eq!(rig.on(), "", "a rule alone lifts no blame");
    let charges = rig.world().law.charges_against(&rule, &rig.sightings);
    rig.book.pardon(&rule, charges);
    rig.obey();
    assert_eq!(rig.on(), "a");
    blame_class(&mut rig, ["3", "4"]);
    assert_eq!(ruling(&mut rig), (false, "blamed for its class in incidents 3 and 4"));
}

#[test]
fn changes_are_undone_from_the_latest_back_and_never_over_a_later_one() {
    let (mut rig, mut log, mut books) = (Rig::of("a"), Vec::new(), Vec::new());
    let change = |log: &[Change], before: &Rulebook, after: &Rulebook, undoes| Change {
        number: log.len() as u64 + 1,
        unix_millis: 0,
        author: Author::default(),
        what: String::new(),
        added: after.less(before),
        removed: before.less(after),
        undoes,
    };
    for (on, parts) in [(false, "model=m"), (true, "model=m"), (false, "")] {
        books.push(rig.book.clone());
        rig.set(on, parts);
        log.push(change(&log, books.last().unwrap(), &rig.book, None));
    }
    assert!(matches!(log[0].undo(&mut rig.book), Err(UndoError::Overtaken { number: 1, .. })));
    while let Some(expected) = books.pop() {
        let (before, latest) = (rig.book.clone(), Change::to_undo(&log, None).unwrap());
        latest.undo(&mut rig.book).unwrap();
        assert_eq!(rig.book, expected);
        log.push(change(&log, &before, &rig.book, Some(latest.number)));
    }
    assert_eq!(Change::to_undo(&log, None), Err(UndoError::Nothing));
}
