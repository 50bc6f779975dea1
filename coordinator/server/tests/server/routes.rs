use lazaret_api::limits::BODY_BYTES;
use lazaret_proto::{GenerateReply, ModelState, RefusalKind};
use serde_json::json;

use crate::client::Server;
use crate::puppet::Puppet;

#[tokio::test]
async fn a_model_is_unknown_then_unavailable_then_served_then_unavailable() {
    let (server, mut node) = (Server::start().await, Puppet::new("a").await);
    let is_unavailable = async || {
        for response in [server.get("/ready").await, server.chat(json!({})).await.unwrap()] {
            assert_eq!((response.status, response.header("retry-after")), (503, "5"));
        }
    };
    assert_eq!(server.get("/health").await.status, 200);
    assert_eq!(server.chat(json!({})).await.unwrap().status, 404);

    node.join(&server).await.unwrap();
    node.report(ModelState::Loading);
    server.shows("a", "/models/0/state", "loading").await;
    is_unavailable().await;

    node.report(ModelState::Ready);
    server.shows("a", "/state", "healthy").await;
    assert_eq!(server.get("/ready").await.status, 200);
    let listed = &server.get("/v1/models").await.json().await["data"][0];
    assert_eq!((&listed["id"], &listed["context_length"]), (&json!("m"), &json!(100)));

    node.leave(&server).await;
    is_unavailable().await;
}

#[tokio::test]
async fn a_whole_answer_has_openais_shape_and_names_its_node_and_plan() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let response = server.chat(json!({ "logprobs": true, "top_logprobs": 1 }));
    let call = node.accept().await;
    assert_eq!((&*call.request.prompt, call.request.max_tokens), (&[72, 105][..], 98));
    call.send(GenerateReply { cached_tokens: Some(1), ..Default::default() });
    call.say("k").finish();

    let response = response.await.unwrap();
    assert_eq!(response.header("x-lazaret-node"), "a");
    let id = format!("chatcmpl-{}", response.header("x-request-id"));
    let body = response.json().await;
    let top = json!({ "token": "", "logprob": -9999.0, "bytes": [] });
    let drawn = json!({ "token": "k", "logprob": -0.5, "bytes": [107], "top_logprobs": [top] });
    let expected = json!({
        "id": id, "object": "chat.completion", "created": body["created"], "model": "m",
        "system_fingerprint": "plan",
        "choices": [{
            "index": 0, "message": { "role": "assistant", "content": "k" },
            "logprobs": { "content": [drawn], "refusal": null }, "finish_reason": "stop",
        }],
        "usage": {
            "prompt_tokens": 2, "completion_tokens": 2, "total_tokens": 4,
            "prompt_tokens_details": { "cached_tokens": 1 },
            "completion_tokens_details": { "reasoning_tokens": 0 },
        },
    });
    assert_eq!(body, expected);
}

#[tokio::test]
async fn an_unknown_model_is_404_with_those_served() {
    let server = Server::start().await;
    let _node = Puppet::ready(&server, "a").await;
    let response = server.chat(json!({ "model": "gpt" })).await.unwrap();
    assert_eq!(response.status, 404);
    let error = &response.json().await["error"];
    assert_eq!((&error["code"], &error["param"]), (&json!("model_not_found"), &json!("model")));
    assert!(error["message"].as_str().unwrap().ends_with("served are: m."));
}

#[tokio::test]
async fn a_large_body_is_judged_by_its_tokens_up_to_the_limit() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let large = "x".repeat(3 << 20);
    let long = server.chat(json!({ "messages": [{ "role": "user", "content": large }] }));
    assert_eq!(long.await.unwrap().json().await["error"]["code"], "context_length_exceeded");
    let padded = server.chat(json!({ "user": large }));
    node.accept().await.finish();
    assert_eq!(padded.await.unwrap().status, 200);
    assert_eq!(server.post_chat(" ".repeat(BODY_BYTES + 1)).await.unwrap().status, 413);
}

#[tokio::test]
async fn a_request_gets_429_only_when_every_queue_is_full() {
    let server = Server::start().await;
    let (mut a, mut b) = (Puppet::ready(&server, "a").await, Puppet::ready(&server, "b").await);
    let response = server.chat(json!({}));
    a.refuse(RefusalKind::Overloaded).await;
    b.accept().await.finish();
    assert_eq!(response.await.unwrap().status, 200);

    let response = server.chat(json!({ "stream": true }));
    tokio::join!(a.refuse(RefusalKind::Overloaded), b.refuse(RefusalKind::Overloaded));
    let response = response.await.unwrap();
    assert_eq!((response.status, response.header("retry-after")), (429, "1"));
}

#[tokio::test]
async fn a_wrong_path_or_method_has_an_error_of_the_same_shape() {
    let server = Server::start().await;
    for (path, status) in [("/chat/completions", 404), ("/v1/chat/completions", 405)] {
        let response = server.get(path).await;
        assert_eq!(response.status, status);
        assert_eq!(response.json().await["error"]["type"], "invalid_request_error");
    }
}
