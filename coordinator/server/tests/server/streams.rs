use std::time::Duration;

use lazaret_proto::RefusalKind;
use serde_json::{Value, json};

use crate::client::{Server, streamed_text};
use crate::puppet::Puppet;

#[tokio::test]
async fn a_stream_has_one_id_and_for_each_choice_a_role_first_and_one_finish() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let options = json!({ "include_usage": true });
    let response =
        server.chat(json!({ "stream": true, "stream_options": options, "n": 2, "max_tokens": 3 }));
    let calls = [node.accept().await, node.accept().await];
    let [first, second] = calls.each_ref().map(|call| call.request.sampling.unwrap());
    assert_eq!((first.choice, second.choice, first.seed), (0, 1, second.seed));
    calls[1].say("more");
    calls[0].say("é").finish();

    let response = response.await.unwrap();
    assert_eq!(response.header("content-type"), "text/event-stream");
    let chunks = response.chunks().await;
    let [body @ .., usage, done] = &chunks[..] else { panic!("{chunks:?}") };
    assert_eq!(done, "[DONE]");
    assert_eq!((&usage["choices"], &usage["usage"]["completion_tokens"]), (&json!([]), &json!(6)));
    assert!(body.iter().all(|c| c["id"] == usage["id"] && c.get("usage") == Some(&Value::Null)));
    for (index, text, reason) in [(0, "é", "stop"), (1, "mor", "length")] {
        let own: Vec<_> =
            body.iter().map(|c| &c["choices"][0]).filter(|c| c["index"] == index).collect();
        let (last, others) = own.split_last().unwrap();
        assert_eq!(own[0]["delta"]["role"], "assistant");
        assert!(
            last["finish_reason"] == reason && others.iter().all(|c| c["finish_reason"].is_null())
        );
        assert_eq!(streamed_text(body, index), text);
    }
}

#[tokio::test]
async fn a_bad_request_for_a_stream_gets_a_status_even_if_only_the_node_objects() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    assert_eq!(server.chat(json!({ "stream": true, "top_p": 2 })).await.unwrap().status, 400);
    let response = server.chat(json!({ "stream": true }));
    node.refuse(RefusalKind::Invalid).await;
    assert_eq!(response.await.unwrap().status, 400);
}

#[tokio::test]
async fn a_silent_stream_gets_comments_and_is_not_to_be_buffered() {
    let server = Server::with(|config| config.stream_keep_alive = Duration::from_millis(5)).await;
    let mut node = Puppet::ready(&server, "a").await;
    let response = server.chat(json!({ "stream": true }));
    let call = node.accept().await;
    let mut response = response.await.unwrap();
    assert_eq!(response.header("x-accel-buffering"), "no");
    response.chunk().await.unwrap();
    assert_eq!(response.frame().await.unwrap(), ": keep-alive");
    call.say("late").finish();
    assert_eq!(streamed_text(&response.chunks().await, 0), "late");
}

#[test]
fn a_stream_goes_on_for_as_long_as_a_large_prompt_takes_to_prepare() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.max_blocking_threads(1).enable_all().build().unwrap().block_on(async {
        let server = Server::start().await;
        let mut node = Puppet::ready(&server, "a").await;
        let response = server.chat(json!({ "stream": true }));
        let call = node.accept().await;
        let mut response = response.await.unwrap();
        response.chunk().await.unwrap();

        // The only thread for slow work is taken, so the prompt takes as long as the test likes.
        let (release, released) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || released.recv());
        let messages = json!([{ "role": "user", "content": "x".repeat(1 << 20) }]);
        let large = server.chat(json!({ "messages": messages }));
        for _ in 0..80 {
            call.say("a");
            assert_eq!(streamed_text(&[response.chunk().await.unwrap()], 0), "a");
        }
        assert!(!large.is_finished());
        drop(release);
        assert_eq!(large.await.unwrap().json().await["error"]["code"], "context_length_exceeded");
    });
}

#[tokio::test]
async fn the_work_stops_when_the_client_leaves_before_any_token() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    for stream in [false, true] {
        let response = server.chat(json!({ "stream": stream }));
        let call = node.accept().await;
        server.shows("a", "/requests", 1).await;
        response.abort();
        drop(response.await);
        call.is_cancelled().await;
        server.shows("a", "/requests", 0).await;
    }
}

#[tokio::test]
async fn a_stop_string_stops_its_own_choice_while_the_others_go_on() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let response = server.chat(json!({ "stop": "x", "n": 2 }));
    let calls = [node.accept().await, node.accept().await];
    calls[0].say("abxcd").is_cancelled().await;
    calls[1].say("e").finish();
    let body = response.await.unwrap().json().await;
    assert_eq!([0, 1].map(|index| &body["choices"][index]["message"]["content"]), ["ab", "e"]);
    assert_eq!(body["usage"]["completion_tokens"], 5);
}

#[tokio::test]
async fn a_stopping_coordinator_finishes_a_stream_or_ends_it_with_an_error() {
    for has_time in [true, false] {
        let grace = Duration::from_secs(if has_time { 600 } else { 0 });
        let mut server = Server::with(|config| config.stop_grace = grace).await;
        let mut node = Puppet::ready(&server, "a").await;
        let response = server.chat(json!({ "stream": true }));
        let call = node.accept().await;
        let response = response.await.unwrap();
        server.stop = None;
        tokio::task::yield_now().await;
        if has_time {
            call.finish();
        }
        let last = response.chunks().await.pop().unwrap();
        assert!(if has_time { last == "[DONE]" } else { last["error"].is_object() }, "{last}");
    }
}

#[tokio::test]
async fn the_work_of_every_dialect_stops_when_its_client_leaves() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let messages = json!([{ "role": "user", "content": "Hi" }]);
    for (path, key, value) in [
        ("/v1/completions", "prompt", json!("Hi")),
        ("/v1/responses", "input", json!("Hi")),
        ("/v1/messages", "messages", messages),
    ] {
        let body = json!({ "model": "m", "stream": true, key: value });
        let response = server.post(path, body.to_string());
        let call = node.accept().await;
        drop(response.await.unwrap());
        call.is_cancelled().await;
    }
}

#[tokio::test]
async fn a_long_batch_starts_its_later_prompts_as_earlier_ones_finish() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let prompts: Vec<_> = (0..129).map(|token| [token]).collect();
    let response =
        server.post("/v1/completions", json!({ "model": "m", "prompt": prompts }).to_string());
    let mut calls = Vec::new();
    for _ in 0..128 {
        calls.push(node.accept().await);
    }
    assert!(calls.iter().all(|call| call.request.prompt != [128]));
    calls.iter().for_each(|call| call.finish());
    node.accept().await.say("last").finish();
    assert_eq!(response.await.unwrap().json().await["choices"][128]["text"], "last");
}
