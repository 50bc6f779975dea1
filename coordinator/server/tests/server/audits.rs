use lazaret_proto::accusation::Fault;
use lazaret_proto::generate_reply::End;
use lazaret_proto::{Finish, GenerateRequest, Health, ModelState, Pace, Standing};
use serde_json::json;

use crate::client::{Server, soon};
use crate::puppet::Puppet;

#[tokio::test]
async fn a_third_run_decides_which_of_two_nodes_is_accused() {
    let server = Server::with(|config| config.audit_share = 1.0).await;
    let mut nodes = Vec::new();
    for name in ["a", "b", "c"] {
        nodes.push(Puppet::ready(&server, name).await);
    }
    let response = server.chat(json!({}));
    let served = nodes[0].accept().await;
    served.say("wrong").finish();
    assert_eq!(response.await.unwrap().json().await["usage"]["completion_tokens"], 6);

    let again = GenerateRequest { max_tokens: 6, ..served.request.clone() };
    for node in &mut nodes[1..] {
        let replay = node.accept().await;
        assert_eq!((replay.method, &replay.request), ("replay", &again));
        replay.say("right").finish();
    }
    let accusation = soon(nodes[0].accusations.recv()).await.unwrap();
    assert_eq!(accusation.fault, Some(Fault::WrongAnswer(again)));
    assert!(nodes.iter().all(|node| node.accusations.is_empty()));
}

#[tokio::test]
async fn a_lone_node_is_audited_against_itself_even_after_a_stop_string() {
    let server = Server::with(|config| config.audit_share = 1.0).await;
    let mut node = Puppet::ready(&server, "a").await;
    node.stand(Standing::Healthy, vec![]);
    let _response = server.chat(json!({ "stop": "!" }));
    node.accept().await.say("ab!").is_cancelled().await;
    let replay = node.accept().await;
    replay.say("ab!").end(End::Finish(Finish::Length.into()));
    drop(replay);
    server.shows("a", "/models/0/checks/audits", "1 passed, against itself").await;
}

#[tokio::test]
async fn a_node_far_slower_than_its_class_is_told() {
    let server = Server::start().await;
    let (mut fast, mut slow) =
        (Puppet::ready(&server, "a").await, Puppet::ready(&server, "b").await);
    let mut runs = 0;
    while slow.accusations.is_empty() {
        runs += 1;
        assert!(runs < 600, "it never happened");
        for (node, micros_per_token) in [(&mut fast, 100), (&mut slow, 900)] {
            let pace = Some(Pace { micros_per_token, runs });
            node.model.health = Some(Health { pace, ..Health::default() });
            node.report(ModelState::Ready);
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    assert_eq!(slow.accusations.recv().await.unwrap().fault, Some(Fault::SlowerBy(9.0)));
    assert!(fast.accusations.is_empty());
}
