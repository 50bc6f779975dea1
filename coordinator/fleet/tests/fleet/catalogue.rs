//! What a client's name for a model leads to, once models are added to the fleet.

use lazaret_fleet::stowage::{Alias, FilesId, Listing, Stowage};
use lazaret_fleet::*;

use crate::harbour::files;
use crate::{add, demand, replica};

fn given(model: &str, id: &str) -> Replica {
    let (content, files) = (ContentHash(id.into()), Some(FilesId(id.into())));
    Replica { model: model.into(), content, files, ..replica() }
}

fn listing(models: &[&str], alias: Alias) -> Stowage {
    let listing = |id: &str| Listing { files: files(id), replicas: 1, ..Listing::default() };
    let models = models.iter().map(|name| (name.to_string(), listing(name))).collect();
    Stowage { generation: 1, models, aliases: [("chat".into(), alias)].into() }
}

fn alias(model: Option<&str>, next: Option<&str>) -> Alias {
    Alias { model: model.map(Into::into), next: next.map(Into::into) }
}

fn behind(fleet: &Fleet, name: &str) -> Option<String> {
    fleet.model(name).map(|model| model.name)
}

#[test]
fn other_files_never_answer_to_a_name_that_was_added_even_when_they_are_alone() {
    let mut fleet = Fleet::default();
    fleet.follow_stowage(listing(&["m"], Alias::default()));
    add(&mut fleet, "a", replica());
    add(&mut fleet, "b", given("m", "earlier"));
    assert_eq!((fleet.model("m"), fleet.knows("m"), fleet.is_ready()), (None, true, false));
    assert!(fleet.is_shadowed("m", &replica().content));

    let right = given("m", "m");
    add(&mut fleet, "c", right.clone());
    assert_eq!(fleet.model("m").unwrap().content, right.content);
    assert!((0..4).all(|_| fleet.place(demand(&right)).unwrap().node.as_str() == "c"));
}

#[test]
fn an_alias_leaves_the_old_model_only_once_this_coordinator_can_serve_the_new() {
    let mut fleet = Fleet::default();
    add(&mut fleet, "a", given("old", "old"));
    fleet.follow_stowage(listing(&["old", "new"], alias(Some("old"), Some("new"))));
    fleet.follow_stowage(listing(&["old", "new"], alias(Some("new"), None)));
    assert_eq!(behind(&fleet, "chat").unwrap(), "old");
    add(&mut fleet, "b", given("new", "new"));
    assert_eq!(behind(&fleet, "chat").unwrap(), "new");
    assert_eq!(fleet.models().map(|(name, _)| name).collect::<Vec<_>>(), ["chat", "new", "old"]);
}

#[test]
fn an_alias_can_take_over_the_name_of_a_model_on_a_command_line() {
    let mut fleet = Fleet::default();
    add(&mut fleet, "a", Replica { model: "chat".into(), ..replica() });
    add(&mut fleet, "b", given("new", "new"));
    fleet.follow_stowage(listing(&["new"], alias(None, Some("new"))));
    assert_eq!(behind(&fleet, "chat").unwrap(), "chat");
    fleet.follow_stowage(listing(&["new"], alias(Some("new"), None)));
    assert_eq!(behind(&fleet, "chat").unwrap(), "new");
}

#[test]
fn a_removed_model_is_unknown_to_new_requests_and_still_there_for_running_ones() {
    let (mut fleet, old) = (Fleet::default(), given("old", "old"));
    add(&mut fleet, "a", old.clone());
    assert!(fleet.model("old").is_some(), "a coordinator with an empty store serves what there is");
    let mut stowage = listing(&["old"], Alias::default());
    stowage.models.values_mut().for_each(|listing| listing.is_removed = true);
    fleet.follow_stowage(stowage);
    assert_eq!((fleet.model("old"), fleet.knows("old")), (None, false));
    assert!(fleet.place(demand(&old)).is_ok());
}
