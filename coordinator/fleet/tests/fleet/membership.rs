use crate::*;

#[test]
fn a_name_is_free_only_once_its_holder_is_lost() {
    let mut fleet = Fleet::default();
    let first = add(&mut fleet, "a", replica());
    assert!(fleet.join(first.node.clone(), Instance(2)).is_err());
    fleet.lose(&first);
    fleet.join(first.node.clone(), Instance(2)).unwrap();
    assert_eq!(fleet.node(&first.node).unwrap().state(), NodeState::Joining);
    assert_eq!(place(&mut fleet).unwrap_err(), NoPlace::Away);
}

#[test]
fn news_by_a_replaced_link_changes_nothing() {
    let mut fleet = Fleet::default();
    let old = add(&mut fleet, "a", replica());
    add(&mut fleet, "a", replica());
    assert!(!fleet.report(&old, Vec::new(), 0));
    assert!(!fleet.lose(&old));
    assert!(fleet.is_ready());
}

#[test]
fn a_lost_nodes_model_is_known_but_not_served() {
    let mut fleet = Fleet::default();
    let link = add(&mut fleet, "a", replica());
    fleet.lose(&link);
    assert!(fleet.knows("m") && !fleet.knows("other") && !fleet.is_ready());
    assert_eq!(fleet.model("m"), None);
}

#[test]
fn a_name_stays_with_its_first_files_until_no_node_has_them() {
    let mut fleet = Fleet::default();
    let other = Replica { content: ContentHash("other files".into()), context: 900, ..replica() };
    let first = add(&mut fleet, "z", replica());
    add(&mut fleet, "a", other.clone());
    assert_eq!(fleet.model("m").map(|m| (m.content, m.context)), Some((replica().content, 100)));
    assert!(fleet.is_shadowed("m", &other.content));
    assert_eq!(names(&[(); 3].map(|()| place(&mut fleet).unwrap())), "zzz");

    fleet.lose(&first);
    assert_eq!(fleet.model("m").unwrap().content, other.content);
    assert_eq!(place(&mut fleet).unwrap_err(), NoPlace::Away, "a begun answer keeps to its files");
}

#[test]
fn only_the_latest_lost_nodes_are_remembered() {
    let mut fleet = Fleet::default();
    for number in 0..1100 {
        let link = fleet.join(format!("n{number}").parse().unwrap(), Instance(1)).unwrap();
        fleet.lose(&link);
    }
    assert_eq!(fleet.nodes().count(), 1024);
    assert!(fleet.node(&"n0".parse().unwrap()).is_none());
}

#[test]
fn a_name_that_would_need_escaping_is_refused() {
    for bad in ["", "a b", "a\r\nb", "é", &"x".repeat(129)] {
        assert!(bad.parse::<NodeName>().is_err(), "{bad:?}");
    }
}
