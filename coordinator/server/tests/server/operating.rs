use lazaret_server::operator::{Drill, Hold};
use serde_json::json;

use crate::client::{Server, streamed_text};
use crate::puppet::Puppet;

async fn hold(server: &Server, name: &'static str, hold: Option<Hold>) -> String {
    server.operate(move |client| client.hold(&name.parse().unwrap(), hold).unwrap().state).await
}

#[tokio::test]
async fn a_drained_node_finishes_its_answers_and_gets_no_more_until_released() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let response = server.chat(json!({ "stream": true }));
    let call = node.accept().await;
    assert_eq!(hold(&server, "a", Some(Hold::Drain)).await, "draining");
    let refused = server.chat(json!({})).await.unwrap();
    assert_eq!((refused.status, refused.header("retry-after")), (503, "5"));
    call.say("one").say(" two").finish();
    assert_eq!(streamed_text(&response.await.unwrap().chunks().await, 0), "one two");
    server.shows("a", "/state", "drained").await;
    assert_eq!(hold(&server, "a", None).await, "healthy");
}

#[tokio::test]
async fn a_quarantine_by_hand_moves_a_running_answer() {
    let server = Server::start().await;
    let (mut first, mut second) =
        (Puppet::ready(&server, "a").await, Puppet::ready(&server, "b").await);
    let response = server.chat(json!({ "stream": true }));
    let call = first.accept().await;
    assert_eq!(hold(&server, "a", Some(Hold::Quarantine)).await, "quarantined");
    call.is_cancelled_after("one").await;
    let call = second.accept().await;
    call.say(&"one two"[call.request.generated.len()..]).finish();
    assert_eq!(streamed_text(&response.await.unwrap().chunks().await, 0), "one two");
}

#[tokio::test]
async fn a_command_that_cannot_be_done_says_why() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let refusals = server.operate(|client| {
        let (a, b) = ("a".parse().unwrap(), "b".parse().unwrap());
        let drill = |kind| serde_json::from_value::<Drill>(json!({ "kind": kind })).unwrap();
        [
            (client.hold(&b, Some(Hold::Drain)).map(drop), "no node is named b"),
            (client.forget(&a), "stop it before"),
            (client.drill(&a, &drill("crash")), "--allow-drills"),
            (client.drill(&a, &drill("fire")), "one of device-lost"),
            (client.incident("1").map(drop), "there is no incident"),
            (client.incident("../nodes").map(drop), "not an incident's id"),
        ]
    });
    for (result, reason) in refusals.await {
        let said = result.unwrap_err().to_string();
        assert!(said.contains(reason), "{said}");
    }
    node.leave(&server).await;
    server.operate(|client| client.forget(&"a".parse().unwrap()).unwrap()).await;
    assert_eq!(server.chat(json!({})).await.unwrap().status, 404);
}
