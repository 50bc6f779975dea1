//! A key's limits, and the count of what it has used.

use std::sync::Arc;
use std::time::Duration;

use lazaret_server::{Data, Embedded};
use serde_json::{Value, json};

use crate::client::{Server, soon};
use crate::keyholder::{Holder, KEYS};
use crate::puppet::Puppet;

async fn answered(holder: &Holder, node: &mut Puppet, text: &str) {
    let answer = holder.chat(json!({}));
    node.accept().await.say(text).finish();
    assert_eq!(answer.await.unwrap().status, 200);
}

async fn comes_to(root: &Holder, pointer: &str, value: impl Into<Value>) {
    let value = value.into();
    soon(async {
        while root.report("ann").await.pointer(pointer) != Some(&value) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_key_over_its_rate_is_told_when_to_come_back_in_each_dialect() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let root = Holder::first(&server).await;
    let ann = root.create(json!({ "name": "ann", "requests_per_minute": 1 })).await;
    answered(&ann, &mut node, "a").await;

    for (path, pointer, expected) in [
        ("/v1/chat/completions", "/error/code", "rate_limit_exceeded"),
        ("/tokenize", "/error/code", "rate_limit_exceeded"),
        ("/v1/messages", "/type", "error"),
    ] {
        let refused = ann.ask("POST", path, json!({})).await;
        assert_eq!(refused.status, 429);
        assert!((2..=60).contains(&refused.header("retry-after").parse().unwrap()));
        let body = refused.json().await;
        assert_eq!(
            [body.pointer(pointer).unwrap(), &body["error"]["type"]],
            [expected, "rate_limit_error"]
        );
    }
    assert_eq!(ann.get("/v1/models").await.status, 200);
    answered(&root, &mut node, "b").await;
    let usage = &root.report("ann").await["usage"];
    assert_eq!([&usage["requests"], &usage["limited"]], [1, 3]);
}

#[tokio::test]
async fn an_answer_that_overdraws_the_tokens_is_whole_and_the_next_one_waits() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let root = Holder::first(&server).await;
    let ann = root.create(json!({ "name": "ann", "tokens_per_minute": 5 })).await;
    answered(&ann, &mut node, &"a".repeat(50)).await;
    let refused = ann.chat(json!({})).await.unwrap();
    assert!(refused.header("retry-after").parse::<u32>().unwrap() > 60);
    root.ask("PATCH", &format!("{KEYS}/ann"), json!({ "tokens_per_minute": null })).await;
    answered(&ann, &mut node, "b").await;
}

#[tokio::test]
async fn a_place_is_held_for_a_whole_stream_and_freed_however_the_request_ends() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let root = Holder::first(&server).await;
    let ann = root.create(json!({ "name": "ann", "concurrency": 1 })).await;

    let stream = ann.chat(json!({ "stream": true }));
    let call = node.accept().await;
    let mut stream = stream.await.unwrap();
    call.say("abc");
    while !stream.frame().await.unwrap().contains("c\"") {}
    let refused = ann.chat(json!({})).await.unwrap();
    assert_eq!((refused.status, refused.header("retry-after")), (429, "1"));
    drop(stream);
    comes_to(&root, "/running", 0).await;
    // What was drawn for a client that left is counted all the same.
    comes_to(&root, "/usage/completion_tokens", 3).await;

    let abandoned = ann.chat(json!({}));
    let _call = node.accept().await;
    abandoned.abort();
    comes_to(&root, "/running", 0).await;
    assert_eq!(ann.chat(json!({ "temperature": -1 })).await.unwrap().status, 400);
    answered(&ann, &mut node, "a").await;
    answered(&ann, &mut node, "b").await;
}

#[tokio::test]
async fn usage_adds_up_over_coordinators_and_outlasts_them() {
    let data = Data::Shared(Arc::new(Embedded::in_memory().unwrap()));
    let start = |interval| {
        let data = data.clone();
        Server::with(move |config| (config.data, config.access.usage_interval) = (data, interval))
    };
    let (prompt, slow) = (start(Duration::from_millis(10)).await, start(Duration::MAX).await);
    let mut nodes = (Puppet::ready(&prompt, "a").await, Puppet::ready(&slow, "b").await);
    let root = Holder::first(&prompt).await;
    let ann = root.create(json!({ "name": "ann" })).await;
    answered(&ann, &mut nodes.0, "one").await;
    soon(async { while slow.get("/v1/models").await.status == 200 {} }).await;
    soon(async { while ann.at(&slow).get("/v1/models").await.status != 200 {} }).await;
    answered(&ann.at(&slow), &mut nodes.1, "three").await;
    comes_to(&root.at(&slow), "/usage/completion_tokens", 4 + 6).await;

    prompt.close().await;
    slow.close().await;
    let next = start(Duration::MAX).await;
    let usage = &root.at(&next).report("ann").await["usage"];
    assert_eq!(
        [&usage["requests"], &usage["prompt_tokens"], &usage["completion_tokens"]],
        [2, 4, 10]
    );
}
