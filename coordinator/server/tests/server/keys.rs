//! Making, presenting and revoking keys, and what a key may see.

use axum::body::Body;
use axum::http::Request;
use lazaret_proto::Standing;
use lazaret_server::{Config, Coordinator, Data, StartError};
use serde_json::{Value, json};

use crate::client::{Server, send, soon};
use crate::keyholder::{Holder, KEYS};
use crate::puppet::Puppet;

#[tokio::test]
async fn a_server_is_open_until_its_first_key_which_must_be_an_admins() {
    let server = Server::start().await;
    let nobody = Holder { url: server.url.clone(), key: "none".into() };
    let refused = nobody.ask("POST", KEYS, json!({ "name": "ann" })).await;
    assert_eq!(refused.status, 409);
    assert!(refused.json().await.to_string().contains("--role admin"));
    assert_eq!(nobody.get("/v1/models").await.status, 200);

    let root = Holder::first(&server).await;
    assert_eq!(nobody.get("/v1/models").await.status, 401);
    assert_eq!(root.get("/v1/models").await.status, 200);
    assert_eq!(root.ask("DELETE", &format!("{KEYS}/root"), Value::Null).await.status, 409);
}

#[tokio::test]
async fn a_key_comes_in_either_header_and_is_missed_in_each_dialects_words() {
    let server = Server::start().await;
    let ann = Holder::first(&server).await.create(json!({ "name": "ann" })).await;
    let models = |headers: &[(&str, &str)]| {
        let request = Request::get(format!("{}/v1/models", server.url));
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        send(request.body(Body::empty()).unwrap())
    };
    let (key, bearer) = (ann.key.as_str(), format!("bearer  {}", ann.key));
    assert_eq!(models(&[("authorization", &bearer)]).await.status, 200);
    assert_eq!(models(&[("x-api-key", key), ("authorization", "Bearer other")]).await.status, 200);
    for near_miss in [&key[..key.len() - 1], &format!("{key}0"), &key.to_uppercase(), ""] {
        assert_eq!(models(&[("x-api-key", near_miss)]).await.status, 401);
    }

    let openai = server.chat(json!({})).await.unwrap();
    assert_eq!((openai.status, openai.header("www-authenticate")), (401, "Bearer"));
    assert_eq!(openai.json().await["error"]["code"], "invalid_api_key");
    let messages = server.post("/v1/messages", "x".repeat(1 << 20)).await.unwrap();
    for anthropic in [messages, models(&[("anthropic-version", "2023-06-01")]).await] {
        let body = anthropic.json().await;
        assert_eq!([&body["type"], &body["error"]["type"]], ["error", "authentication_error"]);
    }
}

#[tokio::test]
async fn rotating_and_revoking_hold_at_once_and_revoking_the_last_key_opens_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let data = Data::In(folder.path().into());
    let server = Server::with(|config| {
        config.data = data.clone();
        config.access.admin_key = "given-at-the-start".parse().ok();
    });
    let server = server.await;
    let root = Holder { url: server.url.clone(), key: "given-at-the-start".into() };
    let old = root.create(json!({ "name": "ann" })).await;
    let rotated = root.ask("POST", &format!("{KEYS}/ann/rotate"), Value::Null).await;
    let new = root.issued(rotated).await;
    assert_eq!(
        (old.get("/v1/models").await.status, new.get("/v1/models").await.status),
        (401, 200)
    );
    root.ask("DELETE", &format!("{KEYS}/ann"), Value::Null).await;
    assert_eq!(new.get("/v1/models").await.status, 401);
    server.close().await;

    let server = Server::with(|config| config.data = data).await;
    assert_eq!(server.get("/v1/models").await.status, 401);
    assert_eq!(new.at(&server).get("/v1/models").await.status, 401);
}

#[tokio::test]
async fn an_export_has_no_secret_and_its_keys_work_where_it_is_imported() {
    let (first, second) = (Server::start().await, Server::start().await);
    let root = Holder::first(&first).await;
    let ann = root.create(json!({ "name": "ann", "concurrency": 3 })).await;
    let backup = root.get("/admin/v1/store/records").await.json().await;
    assert!([&root, &ann].iter().all(|it| !backup.to_string().contains(&it.key[4..])));

    let import =
        async |backup| root.at(&second).ask("POST", "/admin/v1/store/records", backup).await;
    let mut damaged = backup.clone();
    damaged["records"]["keys/ann"]["digest"] = "short".into();
    assert_eq!(import(damaged).await.status, 400);
    assert_eq!(import(backup).await.status, 200);
    assert_eq!(second.get("/v1/models").await.status, 401);
    assert_eq!(ann.at(&second).get("/v1/models").await.status, 200);
    assert_eq!(root.at(&second).report("ann").await["concurrency"], 3);
}

#[tokio::test]
async fn a_bad_name_or_term_is_named_and_changes_nothing() {
    let server = Server::start().await;
    let root = Holder::first(&server).await;
    let before = root.get(KEYS).await.json().await;
    for (new, expected) in [
        (json!({ "name": "given:admin" }), "a stored key's name"),
        (json!({ "name": "root" }), "already"),
        (json!({ "name": "a", "role": "king" }), "role"),
        (json!({ "name": "a", "concurency": 1 }), "no setting \"concurency\""),
        (json!({ "name": "a", "concurrency": 0 }), "concurrency: "),
        (json!({ "name": "a", "models": [""] }), "models: "),
    ] {
        let refusal = root.ask("POST", KEYS, new).await.json().await;
        assert!(refusal["error"]["message"].as_str().unwrap().contains(expected), "{refusal}");
    }
    let set = async |name, to| root.ask("PATCH", &format!("{KEYS}/{name}"), to).await.status;
    assert_eq!(set("root", json!({ "audits": false, "role": "client" })).await, 400);
    assert_eq!(set("nobody", json!({ "audits": false })).await, 404);
    assert_eq!(root.get(KEYS).await.json().await, before);
}

#[tokio::test]
async fn a_model_that_a_key_may_not_use_does_not_exist_for_it() {
    let server = Server::start().await;
    let _allowed = Puppet::ready(&server, "a").await;
    let _other = Puppet::ready_with(&server, "b", |model| model.name = "hidden".into()).await;
    let root = Holder::first(&server).await;
    let ann = root.create(json!({ "name": "ann", "models": ["m", "absent"] })).await;

    let listed = ann.get("/v1/models").await.json().await;
    assert_eq!(
        (listed["data"].as_array().unwrap().len(), &listed["data"][0]["id"]),
        (1, &json!("m"))
    );
    assert_eq!(ann.get("/v1/models/hidden").await.status, 404);
    assert!(!ann.get("/v1/models/absent").await.json().await.to_string().contains("hidden"));
    let chat = json!({ "max_tokens": 1, "messages": [{ "role": "user", "content": "Hi" }] });
    for (path, mut body) in [
        ("/v1/chat/completions", chat.clone()),
        ("/v1/messages", chat.clone()),
        ("/v1/messages/count_tokens", chat),
        ("/v1/completions", json!({ "prompt": "Hi" })),
        ("/v1/responses", json!({ "input": "Hi" })),
        ("/v1/embeddings", json!({ "input": "Hi" })),
        ("/tokenize", json!({ "prompt": "Hi" })),
        ("/detokenize", json!({ "tokens": [72] })),
    ] {
        let mut refusals = Vec::new();
        for name in ["hidden", "unheard-of"] {
            body["model"] = name.into();
            let response = ann.ask("POST", path, body.clone()).await;
            assert_eq!(response.status, 404, "{path}");
            refusals.push(response.json().await.to_string().replace(name, ""));
        }
        assert_eq!(refusals[0], refusals[1]);
    }
    root.ask("PATCH", &format!("{KEYS}/ann"), json!({ "models": null })).await;
    assert_eq!(ann.get("/v1/models/hidden").await.status, 200);
}

#[tokio::test]
async fn no_salt_that_a_client_asks_for_leads_into_another_keys_cache() {
    let server = Server::start().await;
    let mut node = Puppet::ready(&server, "a").await;
    let root = Holder::first(&server).await;
    let ann = root.create(json!({ "name": "ann" })).await;
    let mut salts = Vec::new();
    for (holder, salt) in [(&ann, ""), (&ann, ""), (&ann, "x"), (&root, ""), (&root, "x")] {
        let answer = holder.chat(json!({ "cache_salt": salt }));
        let call = node.accept().await;
        call.finish();
        answer.await.unwrap();
        salts.push(call.request.cache_salt);
    }
    assert_eq!(salts[0], salts[1]);
    assert_eq!(salts.iter().collect::<std::collections::BTreeSet<_>>().len(), 4);
}

#[tokio::test]
async fn a_key_with_audits_off_is_never_run_again_and_an_audit_counts_in_no_usage() {
    let server = Server::with(|config| config.audit_share = 1.0).await;
    let mut node = Puppet::ready(&server, "a").await;
    node.stand(Standing::Healthy, Vec::new());
    let root = Holder::first(&server).await;
    let private = root.create(json!({ "name": "private", "audits": false })).await;
    let mut last = Default::default();
    for holder in [&private, &private, &root] {
        let answer = holder.chat(json!({}));
        let call = node.accept().await;
        assert_eq!(call.method, "generate");
        call.say("abc").finish();
        answer.await.unwrap();
        last = call.request.request_id;
    }
    let audit = node.accept().await;
    assert_eq!((audit.method, &audit.request.request_id), ("replay", &last));
    audit.say("abc").finish();
    drop(audit);
    let audits = async || {
        root.get("/admin/v1/nodes").await.json().await[0]["models"][0]["checks"]["audits"].clone()
    };
    soon(async { while audits().await != "1 passed, against itself" {} }).await;
    let usage = &root.report("root").await["usage"];
    assert_eq!(
        [&usage["requests"], &usage["prompt_tokens"], &usage["completion_tokens"]],
        [1, 2, 4]
    );
}

#[tokio::test]
async fn a_changes_author_is_the_key_that_made_it_whatever_the_command_claims() {
    let server = Server::start().await;
    let root = Holder::first(&server).await;
    let brake = json!({
        "action": "set", "kernel": "decode_split", "on": false, "selector": {},
        "who": "somebody else", "why": "a test",
    });
    assert_eq!(root.ask("POST", "/admin/v1/flags/changes", brake).await.status, 200);
    let log = root.get("/admin/v1/flags/changes").await.json().await;
    assert_eq!([&log[0]["who"], &log[0]["why"]], ["root", "a test"]);
}

#[tokio::test]
async fn a_clients_key_is_not_enough_to_listen_off_loopback() {
    let mut config = Config::new("0.0.0.0:0");
    config.access.api_keys = vec!["client".parse().unwrap()];
    assert!(matches!(Coordinator::bind(config.clone()).await, Err(StartError::OffLoopback(_))));
    config.access.admin_key = "the-key-of-the-admin".parse().ok();
    assert!(Coordinator::bind(config).await.is_ok());
}
