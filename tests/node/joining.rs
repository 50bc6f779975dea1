//! Finding coordinators, and what ends the command.

use std::fs;

use lazaret_proto::{IdentifyRequest, KernelRule, ModelStatus, Orders, PROTOCOL, RuleRank};
use tokio::net::TcpListener;
use tonic::Status;

use crate::coordinator::Mock;
use crate::model::TinyModel;
use crate::node::{Rig, failure};

#[tokio::test]
async fn a_node_joins_again_by_itself_as_the_same_node_with_the_same_engine() {
    let mut rig = Rig::start(&["--name", "deck-1"]).await;
    let identity = rig.client.identify(IdentifyRequest {}).await.unwrap().into_inner();
    rig.coordinator.cut_link();
    let heard = rig.coordinator.until(|heard| heard.joins == 2 && !heard.models.is_empty()).await;
    assert_eq!((&heard.hello.name[..], heard.hello.instance), ("deck-1", identity.instance));
    assert_eq!(heard.models[0].engine_pid, rig.status.engine_pid);
}

#[tokio::test]
async fn a_coordinator_that_is_down_is_joined_when_it_comes_up_and_delays_no_other() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rig = Rig::start(&["--join", &listener.local_addr().unwrap().to_string()]).await;
    drop(listener.accept().await.unwrap());
    let late = Mock::start_on(listener, None);
    assert_eq!(late.ready_after(0).await.plan_hash, rig.status.plan_hash);
}

#[tokio::test]
async fn a_coordinator_that_lags_undoes_no_rule_while_one_that_is_ahead_is_linked() {
    let lagging = Mock::start().await;
    let rig = Rig::start(&["--join", &lagging.address]).await;
    let follows =
        |generation| move |it: &ModelStatus| it.health.as_ref().unwrap().generation == generation;
    let (kernel, rank) = ("decode_split".into(), RuleRank::Brake.into());
    let rules = vec![KernelRule { kernel, rank, ..Default::default() }];
    rig.coordinator.orders.send_replace(Orders { generation: 5, rules, ..Default::default() });
    lagging.model(follows(5)).await;

    // Each join brings its orders again. The last begins only after the one before has ended.
    lagging.orders.send_replace(Orders { generation: 4, ..Default::default() });
    for joins in 2..=4 {
        lagging.cut_link();
        let heard = lagging.until(|heard| heard.joins == joins && !heard.models.is_empty()).await;
        assert!(follows(5)(&heard.models[0]) && !heard.models[0].kernels["decode_split"].on);
    }
    lagging.orders.send_replace(Orders { generation: 6, ..Default::default() });
    assert!(lagging.model(follows(6)).await.kernels["decode_split"].on);
}

#[tokio::test]
async fn a_refusal_that_needs_the_operator_ends_the_command_with_its_reason() {
    let refusal = Status::failed_precondition("it cannot be reached");
    let coordinator =
        Mock::start_on(TcpListener::bind("127.0.0.1:0").await.unwrap(), Some(refusal));
    let said = failure("node", &["--join", &coordinator.address]).await;
    assert!(said.contains("refused this node: it cannot be reached"), "{said}");
}

#[tokio::test]
async fn a_node_leaves_a_coordinator_that_chooses_a_protocol_which_it_does_not_speak() {
    let coordinator = Mock::start().await;
    coordinator.protocol.send_replace(PROTOCOL + 1);
    let said = failure("node", &["--join", &coordinator.address]).await;
    assert!(said.contains(&format!("it chose protocol {}", PROTOCOL + 1)), "{said}");
}

#[tokio::test]
async fn a_first_load_that_fails_ends_the_command_with_its_cause() {
    let (coordinator, model) = (Mock::start().await, TinyModel::new(1));
    let page = model.path().join("page.gguf");
    fs::write(&page, "<!DOCTYPE html><html><body>Sign in</body></html>").unwrap();
    let (tiny, page) = (&model.arg()[..], page.to_str().unwrap());
    for (args, cause) in [
        (&["--model", page][..], "is a web page"),
        (&["--model", tiny, "--ctx-size", "1000000000000"], "does not fit on"),
        (&["--model", tiny, "--ctx-size", "18446744073709551615"], "does not fit on"),
        (&["--model", tiny, "--model", tiny], "two models are named \"tiny\""),
        (&["--model", tiny, "--alias", "a", "--alias", "b"], "one --alias for each model"),
        (&["--model", tiny, "--kernel", "decode_spilt=off"], "did you mean decode_split?"),
    ] {
        let said = failure("node", &[&["--join", &coordinator.address], args].concat()).await;
        assert!(said.contains(cause), "{said}");
    }
}
