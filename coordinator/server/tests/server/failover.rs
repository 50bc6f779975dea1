use std::time::Duration;

use futures_util::future::select;
use lazaret_proto::generate_reply::End;
use lazaret_proto::{Finish, GenerateRequest, ModelState, RefusalKind};
use serde_json::json;

use crate::client::{Server, streamed_text};
use crate::puppet::Puppet;

#[tokio::test]
async fn a_stream_moves_to_a_node_with_its_plan_even_inside_a_character() {
    let server = Server::start().await;
    let mut first = Puppet::ready(&server, "a").await;
    let _unlike = Puppet::ready_with(&server, "b", |model| model.plan_hash = "other".into()).await;
    let mut twin = Puppet::ready(&server, "c").await;
    let response = server.chat(json!({ "stream": true, "stop": "!!" }));
    let (before, after) = "x🙂!y".as_bytes().split_at(3);

    let call = first.accept().await;
    call.say(before);
    let generated = before.iter().map(|&byte| byte.into()).collect();
    let expected = GenerateRequest { generated, ..call.request.clone() };
    drop(call);
    let call = twin.accept().await;
    assert_eq!(call.request, expected);
    call.say(after).finish();

    let response = response.await.unwrap();
    assert_eq!(response.header("x-lazaret-node"), "a");
    assert_eq!(streamed_text(&response.chunks().await, 0), "x🙂!y");
}

#[tokio::test]
async fn a_lone_nodes_requests_wait_for_its_engine_to_restart() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let begun = server.chat(json!({}));
    node.accept().await.say("one ").crash();
    node.refuse(RefusalKind::NotReady).await;
    node.report(ModelState::Restarting);
    server.shows("a", "/models/0/state", "restarting").await;
    let new = server.chat(json!({}));
    node.report(ModelState::Ready);
    for _ in 0..2 {
        node.accept().await.say("two").finish();
    }
    for (response, text) in [(begun, "one two"), (new, "two")] {
        assert_eq!(response.await.unwrap().json().await["choices"][0]["message"]["content"], text);
    }
}

#[tokio::test]
async fn a_request_is_given_up_after_failures_with_no_token_between() {
    let server = Server::with(|config| config.patience.faults = 3).await;
    let mut node = Puppet::ready(&server, "a").await;
    let response = server.chat(json!({}));
    for text in ["", "", "x", ""] {
        node.accept().await.say(text);
    }
    node.accept().await.crash();
    let response = response.await.unwrap();
    assert_eq!(response.status, 500);
    let message =
        "The request failed 3 times in a row, last on a: its engine failed: it was killed.";
    assert_eq!(response.json().await["error"]["message"], message);
    server.shows("a", "/requests", 0).await;
}

#[tokio::test]
async fn a_stream_that_nothing_can_finish_ends_with_an_error_event() {
    for is_lost in [true, false] {
        let server = Server::with(|config| {
            let limit =
                if is_lost { &mut config.patience.rejoin } else { &mut config.patience.restart };
            *limit = Duration::from_millis(1);
        })
        .await;
        let mut node = Puppet::ready(&server, "a").await;
        let response = server.chat(json!({ "stream": true }));
        let call = node.accept().await;
        if is_lost {
            node.leave(&server).await;
        } else {
            node.report(ModelState::Restarting);
            server.shows("a", "/models/0/state", "restarting").await;
        }
        call.say("so far").crash();
        let chunks = response.await.unwrap().chunks().await;
        assert_eq!(streamed_text(&chunks, 0), "so far");
        assert_eq!(chunks.last().unwrap()["error"]["code"], "service_unavailable");
    }
}

#[tokio::test]
async fn an_answer_that_fills_a_small_context_goes_on_in_a_larger_one() {
    let server = Server::start().await;
    let mut small = Puppet::ready_with(&server, "a", |model| model.context = 4).await;
    let mut large = Puppet::ready_with(&server, "b", |model| model.context = 6).await;
    let response = server.chat(json!({}));
    for (node, text, max_tokens) in [(&mut small, "ab", 2), (&mut large, "cd", 4)] {
        let call = node.accept().await;
        assert_eq!(call.request.max_tokens, max_tokens);
        call.say(text).end(End::Finish(Finish::Length.into()));
    }
    let choice = &response.await.unwrap().json().await["choices"][0];
    assert_eq!([&choice["message"]["content"], &choice["finish_reason"]], ["abcd", "length"]);
}

#[tokio::test]
async fn only_so_many_new_requests_wait_for_a_restart() {
    let server = Server::with(|config| config.patience.waiting = 1).await;
    let mut node = Puppet::ready(&server, "a").await;
    node.report(ModelState::Restarting);
    server.shows("a", "/models/0/state", "restarting").await;
    let (refused, waiting) =
        select(server.chat(json!({})), server.chat(json!({}))).await.into_inner();
    let refused = refused.unwrap();
    assert_eq!((refused.status, refused.header("retry-after")), (429, "1"));
    node.report(ModelState::Ready);
    node.accept().await.finish();
    assert_eq!(waiting.await.unwrap().status, 200);
}

#[tokio::test]
async fn a_request_caught_twice_goes_on_alone_until_it_is_past_the_faults() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let response = server.chat(json!({}));
    node.accept().await.say("1").crash();
    node.accept().await.say("2").crash();
    let alone = node.accept().await;
    alone.say("34567890").is_cancelled().await;
    let last = node.accept().await;
    last.say("!").finish();
    assert_eq!([alone.method, last.method], ["alone", "generate"]);
    let answer = response.await.unwrap().json().await;
    assert_eq!(answer["choices"][0]["message"]["content"], "1234567890!");
}
