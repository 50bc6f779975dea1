//! Where models go, where their files come from, and when they move.

use std::time::Duration;

use lazaret_fleet::Hold;
use lazaret_fleet::stowage::*;

use crate::harbour::{GB, GRACE, Harbour, name, wish};

#[test]
fn one_node_downloads_and_the_others_copy() {
    let harbour = Harbour::serving_m("abcd", 3);
    assert_eq!((&*harbour.servers("m"), &*harbour.postings), ("abc", "abc"));
    assert_eq!(harbour.downloads, ["a"]);
    assert_eq!(harbour.reasons("m"), [PassedOver::NotNeeded]);
}

#[test]
fn each_node_that_is_passed_over_has_its_reason() {
    let mut harbour = Harbour::of("abcdefghijk");
    let labels = [("room".to_owned(), "north".to_owned())];
    harbour.hosts.values_mut().for_each(|host| host.labels = labels.clone().into());
    harbour.host('a').is_linked = false;
    harbour.host('b').hold = Some(Hold::Drain);
    harbour.name_on_command_line('c', "other", "other");
    harbour.tenant('c', "other").condition = Condition::Quarantined;
    harbour.host('d').labels.clear();
    harbour.host('e').room = None;
    (harbour.host('f').room, harbour.host('f').takes_models) = (None, false);
    harbour.room('g').closed = Some("it runs llama-server".into());
    harbour.room('h').memory_free = Bytes(11 * GB);
    harbour.room('i').disk_free = Bytes(9 * GB);
    harbour.room('j').memory_free = Bytes(12 * GB);
    harbour.add(Wish { labels: Some(labels.into()), ..wish("m", 1) }).unwrap();
    harbour.plan();
    assert_eq!(harbour.posts("m"), "k");
    let reasons: Vec<_> = harbour.reasons("m").iter().map(ToString::to_string).collect();
    let expected = [
        "it is lost",
        "it is drained",
        "it is quarantined",
        "it lacks the label room=north",
        "it is still starting",
        "its version cannot be given models: upgrade it",
        "it takes no further model: it runs llama-server",
        "it has 11.0 GB of memory free, and the model needs 12.0 GB (weights 10.0 GB, cache 1.0 GB \
         for 8192 tokens, scratch 976.0 MB)",
        "it has 9.0 GB of disk free, and the files take 10.0 GB",
        "it has room, and other nodes came first",
    ];
    assert_eq!(reasons, expected);
}

#[test]
fn a_model_that_fits_nowhere_is_refused_and_a_shorter_context_may_fit() {
    let mut harbour = Harbour::of("");
    harbour.join('a', 13);
    let refusal = harbour.add(Wish { context: Some(32_768), ..wish("m", 1) }).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "no node can take m, so it was not added. a: it has 13.0 GB of memory free, and the model \
         needs 15.1 GB (weights 10.0 GB, cache 4.1 GB for 32768 tokens, scratch 976.0 MB)"
    );
    assert_eq!(harbour.stowage, Stowage::default());
    harbour.add(Wish { context: Some(16_000), ..wish("m", 1) }).unwrap();
    harbour.run(10);
    assert_eq!(harbour.servers("m"), "a");
}

#[test]
fn a_gpu_comes_first_then_a_node_with_the_files_then_the_emptiest() {
    let mut harbour = Harbour::of("abc");
    harbour.join('d', 80);
    harbour.join('e', 500);
    harbour.room('e').is_gpu = false;
    for node in ['c', 'e'] {
        harbour.host(node).stored.insert(FilesId("m".into()));
    }
    for replicas in 1..=5 {
        harbour.add(wish("m", replicas)).unwrap();
        harbour.run(10);
    }
    assert_eq!((&*harbour.postings, harbour.downloads.len()), ("cdabe", 0));
}

#[test]
fn models_that_are_added_together_are_not_promised_the_same_memory() {
    let mut harbour = Harbour::of("a");
    harbour.join('b', 32);
    ["m", "n", "o", "p"].into_iter().for_each(|model| harbour.add(wish(model, 1)).unwrap());
    harbour.run(10);
    assert_eq!(["m", "n", "o", "p"].map(|model| harbour.servers(model)), ["b", "a", "b", ""]);
    assert!(harbour.reasons("p").iter().all(|it| matches!(it, PassedOver::Memory { .. })));
    assert!(!harbour.is_on_its_way("p"));

    harbour.remove("n").unwrap();
    harbour.run(20);
    assert_eq!(harbour.servers("p"), "a");
}

#[test]
fn a_replica_that_stays_away_is_made_up_after_the_grace_and_by_a_copy() {
    let absences: [fn(&mut Harbour); 4] = [
        |it| it.host('a').is_linked = false,
        |it| it.host('a').hold = Some(Hold::Quarantine),
        |it| it.host('a').hold = Some(Hold::Drain),
        |it| it.tenant('a', "m").condition = Condition::Quarantined,
    ];
    for go_away in absences {
        let mut harbour = Harbour::serving_m("abcd", 2);
        go_away(&mut harbour);
        harbour.run(GRACE);
        assert_eq!(harbour.postings, "ab");
        harbour.run(10);
        assert_eq!((&*harbour.servers("m"), harbour.downloads.len()), ("bc", 1));

        (harbour.host('a').is_linked, harbour.host('a').hold) = (true, None);
        harbour.host('a').tenants.values_mut().for_each(|it| it.condition = Condition::Serving);
        harbour.run(3 * GRACE);
        assert_eq!((&*harbour.servers("m"), &*harbour.postings), ("bc", "abc"), "none moves back");
    }
}

#[test]
fn a_quarantined_replica_keeps_its_model_for_its_experiments() {
    let mut harbour = Harbour::serving_m("ab", 1);
    harbour.tenant('a', "m").condition = Condition::Quarantined;
    harbour.run(2 * GRACE);
    assert_eq!((&*harbour.servers("m"), &*harbour.posts("m")), ("b", "ab"));
}

#[test]
fn a_node_that_flaps_causes_one_move_at_most() {
    for (away, postings) in [(GRACE - 1, "ab"), (GRACE + 1, "abc")] {
        let mut harbour = Harbour::serving_m("abcd", 2);
        for _ in 0..20 {
            harbour.host('a').is_linked = false;
            harbour.run(away);
            harbour.host('a').is_linked = true;
            harbour.run(2);
        }
        assert_eq!((&*harbour.postings, harbour.servers("m").len()), (postings, 2));
    }
}

#[test]
fn the_absences_of_a_node_that_never_gets_to_serve_add_up() {
    let mut harbour = Harbour::serving_m("abc", 2);
    for _ in 0..12 {
        harbour.host('a').is_linked = false;
        harbour.run(GRACE / 10);
        harbour.host('a').is_linked = true;
        harbour.host('a').tenants.clear();
        harbour.plan();
    }
    harbour.run(10);
    assert_eq!(harbour.servers("m"), "bc");
}

#[test]
fn a_lost_replica_keeps_its_post_while_no_other_node_can_take_it() {
    let mut harbour = Harbour::serving_m("ab", 2);
    harbour.host('a').is_linked = false;
    harbour.run(3 * GRACE);
    assert_eq!((&*harbour.posts("m"), harbour.is_on_its_way("m")), ("ab", false));
    harbour.join('c', 24);
    harbour.run(10);
    assert_eq!((&*harbour.posts("m"), &*harbour.servers("m")), ("bc", "bc"));
}

#[test]
fn a_new_leader_gives_nodes_time_to_find_it_however_short_the_grace() {
    let mut harbour = Harbour::serving_m("abc", 2);
    let (before, unheard) = (harbour.stowage.clone(), harbour.hosts.remove(&name('a')).unwrap());
    harbour.planner = Planner::new(Duration::from_secs(1));
    harbour.run(30);
    harbour.hosts.insert(name('a'), unheard);
    harbour.run(GRACE);
    assert_eq!(harbour.stowage, before);
}

#[test]
fn a_change_of_labels_or_replicas_never_leaves_the_model_short() {
    let mut harbour = Harbour::serving_m("abcd", 2);
    let labels = [("new".to_owned(), "yes".to_owned())];
    let relabelled = Wish { labels: Some(labels.clone().into()), ..wish("m", 2) };
    assert!(matches!(harbour.add(relabelled.clone()), Err(AmendError::NoPlace { .. })));
    ['c', 'd'].into_iter().for_each(|node| harbour.host(node).labels = labels.clone().into());
    harbour.add(relabelled).unwrap();
    for _ in 0..20 {
        harbour.run(1);
        assert!(harbour.servers("m").len() >= 2);
    }
    assert_eq!(harbour.servers("m"), "cd");
    harbour.add(wish("m", 1)).unwrap();
    harbour.run(2);
    assert_eq!(harbour.servers("m"), "c");
}

#[test]
fn a_node_that_cannot_reach_the_hub_hands_the_download_on() {
    let mut harbour = Harbour::of("abc");
    harbour.troubles.insert(name('a'), SetbackKind::Hub);
    harbour.add(wish("m", 2)).unwrap();
    harbour.run(20);
    assert_eq!(harbour.servers("m").len(), 2);
    assert_eq!(harbour.downloads, ["b"]);
}

#[test]
fn a_download_is_begun_elsewhere_only_once_its_node_has_stayed_lost() {
    let mut harbour = Harbour::of("abc");
    harbour.add(wish("m", 2)).unwrap();
    harbour.run(1);
    harbour.host('a').is_linked = false;
    harbour.run(GRACE);
    assert_eq!(harbour.downloads, ["a"]);
    harbour.run(20);
    assert_eq!((&*harbour.servers("m"), harbour.downloads.len()), ("bc", 2));
}

#[test]
fn a_model_that_fails_wherever_it_goes_is_not_carried_round_the_fleet() {
    let mut harbour = Harbour::of("abcdefgh");
    harbour.troubles = harbour.hosts.keys().map(|it| (it.clone(), SetbackKind::Own)).collect();
    harbour.add(wish("m", 1)).unwrap();
    harbour.run(3 * GRACE);
    assert_eq!((&*harbour.postings, harbour.is_on_its_way("m")), ("abc", false));
    assert_eq!(harbour.reasons("m"), vec![PassedOver::FailsEverywhere(3); 5]);

    harbour.troubles.remove(&name('b'));
    harbour.run(4 * GRACE);
    assert_eq!((&*harbour.servers("m"), &*harbour.posts("m")), ("b", "b"));
}

#[test]
fn a_file_that_one_node_has_reaches_the_others_even_if_that_node_has_no_room() {
    let mut harbour = Harbour::of("bcd");
    harbour.join('a', 1);
    let wish = harbour.local_wish('a', "m", 2);
    harbour.add(wish.clone()).unwrap();
    harbour.run(20);
    assert_eq!((&*harbour.servers("m"), harbour.downloads.len()), ("bc", 0));

    "abc".chars().for_each(|node| harbour.host(node).is_linked = false);
    harbour.run(2 * GRACE);
    assert_eq!(harbour.reasons("m"), [PassedOver::Lost, PassedOver::NoSource]);
    let elsewhere = harbour.local_wish('d', "m", 1);
    harbour.add(elsewhere).unwrap();
    harbour.run(10);
    assert_eq!(harbour.servers("m"), "d");
    assert_eq!(harbour.stowage.models["m"].files.source, "/d/m");
}

#[test]
fn a_node_on_loopback_is_no_source_for_another_machine() {
    let mut harbour = Harbour::of("ab");
    harbour.host('a').is_on_loopback = true;
    let wish = harbour.local_wish('a', "m", 2);
    harbour.add(wish).unwrap();
    harbour.run(20);
    assert_eq!((&*harbour.servers("m"), harbour.reasons("m")), ("a", vec![PassedOver::NoSource]));
}

#[test]
fn a_command_line_counts_as_a_replica_and_is_never_unloaded() {
    let mut harbour = Harbour::of("abc");
    harbour.name_on_command_line('c', "m", "m");
    assert!(matches!(harbour.remove("m"), Err(AmendError::Fixed { .. })));
    let wish = harbour.local_wish('c', "m", 2);
    harbour.add(wish).unwrap();
    harbour.run(20);
    assert_eq!(harbour.servers("m"), "ac");
    assert_eq!(harbour.survey().orders(&name('c'))[0].kv_tokens, None, "it only offers the files");
    harbour.remove("m").unwrap();
    harbour.run(5);
    let has_it = |(_, host): &(_, &Host)| host.tenants.contains_key("m");
    let left: String = harbour.hosts.iter().filter(has_it).map(|(it, _)| it.as_str()).collect();
    assert_eq!(left, "c");
}

#[test]
fn a_name_keeps_its_files() {
    let mut harbour = Harbour::serving_m("abc", 1);
    let refusal = harbour.add(Wish { name: "m".into(), ..wish("other", 1) });
    assert!(matches!(refusal, Err(AmendError::OtherFiles { .. })));
    let refusal = harbour.add(Wish { context: Some(64), ..wish("m", 1) });
    assert!(matches!(refusal, Err(AmendError::ContextInUse { context: 8192, .. })));

    harbour.name_on_command_line('b', "n", "other");
    assert!(matches!(harbour.add(wish("n", 1)), Err(AmendError::OnCommandLine { .. })));
    harbour.name_on_command_line('b', "m", "other");
    harbour.add(wish("m", 3)).unwrap();
    harbour.run(20);
    assert_eq!((&*harbour.servers("m"), harbour.reasons("m")), ("ac", vec![PassedOver::NameTaken]));
}

#[test]
fn bad_names_and_counts_are_refused() {
    let mut harbour = Harbour::of("ab");
    let aliased = |model, alias: &str| Wish { aliases: vec![alias.into()], ..wish(model, 1) };
    harbour.add(aliased("m", "chat")).unwrap();
    for bad in ["", " m", "a\nb", "\u{1b}[2J", &"x".repeat(257)] {
        assert_eq!(harbour.add(wish(bad, 1)), Err(AmendError::Name));
        assert_eq!(harbour.add(aliased("n", bad)), Err(AmendError::Name));
    }
    assert_eq!(harbour.add(wish("n", 0)), Err(AmendError::Zero));
    assert_eq!(harbour.add(wish("chat", 1)), Err(AmendError::IsAlias("chat".into())));
    assert_eq!(harbour.add(aliased("n", "m")), Err(AmendError::IsModel("m".into())));
    assert_eq!(harbour.remove("n"), Err(AmendError::Unknown("n".into())));
    let mut vast = Wish { context: Some(u32::MAX), ..wish("n", u32::MAX) };
    vast.found.files.footprint.kv_per_token = Bytes(u64::MAX);
    assert!(matches!(harbour.add(vast), Err(AmendError::NoPlace { .. })));
}

#[test]
fn an_alias_moves_once_every_new_replica_serves_and_the_old_model_ends_its_answers() {
    let mut harbour = Harbour::of("abcd");
    let aliased = |model| Wish { aliases: vec!["chat".into()], ..wish(model, 2) };
    harbour.add(aliased("old")).unwrap();
    harbour.run(20);
    harbour.add(aliased("new")).unwrap();
    assert!(matches!(harbour.remove("old"), Err(AmendError::StandingIn { .. })));
    while harbour.servers("new").len() < 2 {
        assert_eq!(harbour.stowage.aliases["chat"].model.as_deref(), Some("old"));
        harbour.run(1);
    }
    harbour.run(1);
    assert_eq!(harbour.stowage.aliases["chat"], Alias { model: Some("new".into()), next: None });

    harbour.tenant('a', "old").is_busy = true;
    assert_eq!(harbour.remove("owner/old").unwrap().model.as_deref(), Some("old"));
    harbour.run(3 * GRACE);
    assert_eq!(harbour.servers("old"), "ab", "the answer may have to move to the other");
    harbour.tenant('a', "old").is_busy = false;
    harbour.run(5);
    assert!(harbour.hosts.values().all(|host| !host.tenants.contains_key("old")));
    assert_eq!(harbour.remove("new").unwrap().aliases, ["chat"]);
}

#[test]
fn an_alias_stays_where_it_is_if_the_new_model_never_serves() {
    let mut harbour = Harbour::of("ab");
    let aliased = |model| Wish { aliases: vec!["chat".into()], ..wish(model, 1) };
    harbour.add(aliased("old")).unwrap();
    harbour.run(20);
    harbour.troubles.insert(name('b'), SetbackKind::Own);
    harbour.add(aliased("new")).unwrap();
    harbour.run(3 * GRACE);
    assert_eq!(harbour.stowage.aliases["chat"].model.as_deref(), Some("old"));
    assert_eq!(harbour.remove("new").unwrap().aliases, [""; 0]);
    assert_eq!(harbour.stowage.aliases["chat"], Alias { model: Some("old".into()), next: None });
}

#[test]
fn a_step_changes_no_more_records_than_a_store_writes_at_once() {
    let mut harbour = Harbour::of("");
    harbour.join('a', 100_000);
    harbour.room('a').disk_free = Bytes(u64::MAX);
    (0..150).for_each(|number| harbour.add(wish(&format!("m{number}"), 1)).unwrap());
    harbour.plan();
    assert!((1..50).contains(&harbour.postings.len()));
    harbour.run(30);
    assert_eq!(harbour.host('a').tenants.len(), 150);
}

#[test]
fn whatever_befalls_the_nodes_the_fleet_comes_to_rest_with_every_replica() {
    for seed in 0..20 {
        let mut chance = fastrand::Rng::with_seed(seed);
        let mut harbour = Harbour::of("");
        ('a'..='h').for_each(|node| harbour.join(node, chance.u64(24..60)));
        let wanted = [("m", 3), ("n", 2), ("o", 1)];
        wanted.into_iter().for_each(|(model, count)| harbour.add(wish(model, count)).unwrap());
        for _ in 0..60 {
            let node = chance.char('a'..='h');
            match chance.u8(..8) {
                0 | 1 => harbour.host(node).is_linked = false,
                2 => harbour.host(node).hold = Some(Hold::Drain),
                3 => harbour.planner = Planner::new(Duration::from_secs(GRACE)),
                4 => {
                    let kind = chance.choice([SetbackKind::Own, SetbackKind::Hub]).unwrap();
                    harbour.troubles.insert(name(node), kind);
                }
                _ => (harbour.host(node).is_linked, harbour.host(node).hold) = (true, None),
            }
            harbour.run(chance.u64(1..GRACE / 2));
        }
        harbour.troubles.clear();
        harbour.hosts.values_mut().for_each(|host| (host.is_linked, host.hold) = (true, None));
        harbour.run(2 * GRACE);
        for (model, count) in wanted {
            assert_eq!(harbour.servers(model).len(), count as usize, "seed {seed}, {model}");
            assert_eq!(harbour.posts(model), harbour.servers(model), "seed {seed}, {model}");
        }
        let at_rest = harbour.stowage.clone();
        harbour.run(2 * GRACE);
        assert_eq!(harbour.stowage, at_rest, "seed {seed}");
    }
}
