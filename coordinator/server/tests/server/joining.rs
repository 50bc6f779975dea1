use std::sync::atomic::Ordering;

use lazaret_proto::{Hello, Kernel, ModelState, PROTOCOL};
use lazaret_server::operator::{Client, nodes_table};
use lazaret_server::{Config, Coordinator, StartError};
use serde_json::json;
use tokio::net::TcpSocket;
use tonic::Code;

use crate::client::Server;
use crate::puppet::Puppet;

#[tokio::test]
async fn a_join_fails_with_its_reason() {
    let server = Server::start().await;
    let other = Puppet::ready(&server, "taken").await;
    let not_listening = TcpSocket::new_v4().unwrap();
    not_listening.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed_port = not_listening.local_addr().unwrap().port().into();

    let mut puppet = Puppet::new("a").await;
    let good = puppet.hello.clone();
    let newer = PROTOCOL + 1;
    for (hello, code, reason) in [
        (
            Hello { port: closed_port, ..good.clone() },
            Code::FailedPrecondition,
            "Connection refused",
        ),
        (
            Hello { port: other.hello.port, ..good.clone() },
            Code::FailedPrecondition,
            "another node",
        ),
        (
            Hello { protocol: newer, oldest_protocol: newer, ..good.clone() },
            Code::FailedPrecondition,
            "upgrade",
        ),
        (Hello { name: "a\r\nb".into(), ..good.clone() }, Code::InvalidArgument, "--name"),
        (Hello { host: "127.0.0.1/".into(), ..good.clone() }, Code::InvalidArgument, "host"),
        (Hello { name: "taken".into(), ..good.clone() }, Code::AlreadyExists, "--name"),
    ] {
        puppet.hello = hello;
        let refusal = puppet.join(&server).await.unwrap_err();
        assert!(refusal.code() == code && refusal.message().contains(reason), "{refusal}");
    }
    assert_eq!(server.nodes().await.as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_node_whose_tokenizer_is_broken_is_told() {
    let (server, mut puppet) = (Server::start().await, Puppet::new("a").await);
    puppet.model.content_hash = "broken".into();
    puppet.join(&server).await.unwrap();
    puppet.report(ModelState::Ready);
    let refusal = puppet.hear().await.unwrap_err();
    assert!(refusal.code() == Code::FailedPrecondition && refusal.message().contains("tokenizer"));
}

#[tokio::test]
async fn a_card_is_fetched_once_for_each_content_hash() {
    let server = Server::start().await;
    let mut first = Puppet::ready(&server, "a").await;
    first.leave(&server).await;
    let second = Puppet::ready(&server, "b").await;
    assert_eq!([first, second].map(|node| node.cards_sent.load(Ordering::Relaxed)), [1, 0]);
}

#[tokio::test]
async fn other_files_under_a_name_in_use_get_no_requests_and_are_shown() {
    let server = Server::start().await;
    let mut first = Puppet::ready(&server, "z").await;
    let _other =
        Puppet::ready_with(&server, "a", |model| model.content_hash = "other".into()).await;
    server.shows("a", "/models/0/state", "conflict").await;
    for _ in 0..3 {
        let response = server.chat(json!({}));
        first.accept().await.finish();
        assert_eq!(response.await.unwrap().header("x-lazaret-node"), "z");
    }
}

#[tokio::test]
async fn the_operator_sees_kernels_that_are_off_and_a_nodes_text_stays_text() {
    let server = Server::start().await;
    let _node = Puppet::ready_with(&server, "a", |model| {
        model.name = "m\x1b[2J".into();
        model.engine_pid = Some(42);
        let kernel = Kernel { reason: "pinned".into(), ..Kernel::default() };
        model.kernels.insert("decode_split".into(), kernel);
    })
    .await;
    let client = Client::new(server.url.trim_start_matches("http://"));
    let nodes = tokio::task::spawn_blocking(move || client.nodes()).await.unwrap().unwrap();
    assert_eq!((nodes[0].engine_pid, nodes[0].kernels["decode_split"].on), (Some(42), false));
    let table = nodes_table(&nodes);
    assert!(table.contains("decode_split off (pinned)") && !table.contains('\x1b'), "{table}");
}

#[tokio::test]
async fn it_will_not_listen_off_loopback_unless_told_or_on_a_port_in_use() {
    let open = Coordinator::bind(Config::new("0.0.0.0:0")).await;
    assert!(matches!(open, Err(StartError::OffLoopback(_))));
    let server = Server::start().await;
    let taken = Coordinator::bind(Config::new(server.url.trim_start_matches("http://"))).await;
    assert!(matches!(taken, Err(StartError::Listen { .. })));
}
