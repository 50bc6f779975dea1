//! Models that nodes are given, in the cases that a real node cannot be made to show.

use std::time::Duration;

use lazaret_fleet::stowage::{Files, FilesId, Listing, Post};
use lazaret_proto::{DepotStatus, Holding, HoldingStage, ModelState, Room};
use lazaret_server::Backup;
use lazaret_server::operator::{Addition, FleetModelState};
use serde_json::json;

use crate::client::{Server, soon};
use crate::puppet::Puppet;

/// The model `m` has been added, and placed on the node `a`.
async fn server_with_a_model() -> Server {
    let server = Server::start().await;
    let posts = [("a".parse().unwrap(), Post::default())].into();
    store_a_model(&server, Listing { posts, ..Listing::default() }).await;
    server
}

async fn store_a_model(server: &Server, listing: Listing) {
    let files = Files { id: FilesId("id".into()), ..Files::default() };
    let listing = Listing { files, replicas: 1, context: 100, ..listing };
    let records = json!({ "stowage/generation": 1, "stowage/models/m": listing });
    let backup = Backup { format: 1, records: records.as_object().unwrap().clone() };
    server.operate(move |client| client.import(&backup, false)).await.unwrap();
}

#[tokio::test]
async fn a_node_is_not_sent_away_for_a_model_that_it_was_given_and_that_cannot_be_served() {
    let (server, mut node) = (server_with_a_model().await, Puppet::new("a").await);
    (node.model.manifest_id, node.model.content_hash) = ("id".into(), "broken".into());
    let (name, manifest_id, stage) = ("m".into(), "id".into(), HoldingStage::Held.into());
    let holdings = vec![Holding { name, manifest_id, stage, ..Holding::default() }];
    node.depot = Some(DepotStatus { holdings, ..DepotStatus::default() });
    node.join(&server).await.unwrap();
    node.report(ModelState::Ready);
    server.shows("a", "/models/0/state", "loading").await;

    let model = server.operate(|client| client.fleet_models()).await.unwrap().remove(0);
    assert_eq!((model.state, &*model.nodes[0].state), (FleetModelState::Unavailable, "failed"));
    assert!(model.nodes[0].detail.as_ref().unwrap().contains("cannot be served"));
    assert_eq!(server.chat(json!({})).await.unwrap().status, 503);

    node.model.content_hash = "files".into();
    node.report(ModelState::Ready);
    server.shows("a", "/state", "healthy").await;
}

#[tokio::test]
async fn a_node_of_an_earlier_version_is_passed_over() {
    let server = server_with_a_model().await;
    let mut node = Puppet::new("old").await;
    node.model.name = "other".into();
    node.join(&server).await.unwrap();
    node.report(ModelState::Ready);
    server.shows("old", "/state", "healthy").await;
    let models = server.operate(|client| client.fleet_models()).await.unwrap();
    assert_eq!(models[0].passed_over[0].reason, "too-old");
    assert_eq!((&*models[1].name, models[1].state), ("other", FleetModelState::Ready));
}

#[tokio::test]
async fn a_coordinator_that_has_just_started_refuses_no_model_before_its_nodes_are_back() {
    let server = Server::with(|config| config.patience.rejoin = Duration::from_secs(50)).await;
    let keepers = ["a".parse().unwrap()].into();
    store_a_model(&server, Listing { keepers, ..Listing::default() }).await;
    let addition = Addition { model: "m".into(), ..Addition::default() };
    let mut adding = Box::pin(server.operate(move |client| client.add_model(&addition)));
    let early = tokio::time::timeout(Duration::from_millis(500), &mut adding).await;
    assert!(early.is_err(), "{early:?}");

    let mut node = Puppet::new("a").await;
    node.model.name = "other".into();
    let (memory_free_bytes, disk_free_bytes) = (1 << 30, 1 << 30);
    let room = Some(Room { memory_free_bytes, disk_free_bytes, ..Room::default() });
    node.depot = Some(DepotStatus { room, ..DepotStatus::default() });
    node.join(&server).await.unwrap();
    node.report(ModelState::Ready);
    assert_eq!(soon(adding).await.unwrap().name, "m");
}

#[tokio::test]
async fn adding_needs_a_node_and_a_sound_request() {
    let server = Server::with(|config| config.patience.rejoin = Default::default()).await;
    let refusal = async |addition: Addition| {
        let added = server.operate(move |client| client.add_model(&addition));
        soon(added).await.unwrap_err().to_string()
    };
    let sound = Addition { model: "org/repo".into(), ..Addition::default() };
    let labels = Some([("a\nb".into(), String::new())].into());
    assert!(refusal(Addition::default()).await.contains("a path or a hub name"));
    assert!(refusal(Addition { labels, ..sound.clone() }).await.contains("label"));
    let aliases = vec!["x".into(); 17];
    assert!(refusal(Addition { aliases, ..sound.clone() }).await.contains("at most 16"));
    assert!(refusal(sound.clone()).await.contains("lazaret node --join"));
    store_a_model(&server, Listing::default()).await;
    assert!(refusal(Addition { model: "m".into(), ..sound }).await.contains("lazaret node --join"));
}
