//! Clients that are slow, idle or too many, beside streams and links that are only long.

use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use futures_util::future::join_all;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::client::{Server, soon, streamed_text};
use crate::puppet::{Call, Puppet};

const HEALTH: &str = "GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n";
const HTTP2_OPENING: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

async fn impatient() -> Server {
    Server::with(|config| config.connections.timeout = Duration::from_secs(2)).await
}

async fn open(server: &Server, first_words: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
    let _ = socket.write_all(first_words.as_bytes()).await;
    socket
}

/// All that comes until the server closes the connection, or resets it.
async fn last_words(mut socket: impl AsyncReadExt + Unpin) -> String {
    let mut bytes = Vec::new();
    let _ = soon(socket.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into()
}

fn post(length: usize, body: &str) -> String {
    let line = "POST /v1/chat/completions HTTP/1.1\r\nhost: localhost";
    format!("{line}\r\ncontent-length: {length}\r\n\r\n{body}")
}

fn wordy_request() -> String {
    let messages = json!([{ "role": "user", "content": "Hi" }]);
    json!({ "model": "m", "messages": messages, "stream": true, "logprobs": true, "top_logprobs": 1 })
        .to_string()
}

/// Far more than the sockets' buffers hold.
fn flood(call: &Call) {
    for _ in 0..200 {
        call.say([b'a'; 1000]);
    }
}

#[tokio::test]
async fn a_client_that_stops_at_any_point_is_let_go_while_a_silent_stream_and_its_node_stay() {
    let server = impatient().await;
    let mut node = Puppet::ready(&server, "a").await;
    let (stream, call) = (server.chat(json!({ "stream": true })), node.accept().await);
    let (whole, other_call) = (server.chat(json!({})), node.accept().await);

    let stops =
        ["", "PRI * HT", HTTP2_OPENING, "GET /health HTTP/1.1\r\nho", HEALTH, &post(9, "{")];
    let ends =
        join_all(stops.map(async |words| last_words(open(&server, words).await).await)).await;
    assert!(ends[4].starts_with("HTTP/1.1 200"), "{ends:?}");
    assert!(ends[5].starts_with("HTTP/1.1 408") && ends[5].contains("request_timeout"), "{ends:?}");

    call.say("late").finish();
    other_call.finish();
    assert_eq!(streamed_text(&stream.await.unwrap().chunks().await, 0), "late");
    assert_eq!(whole.await.unwrap().status, 200);
    assert_eq!(server.nodes().await[0]["state"], "healthy");
}

#[tokio::test]
async fn trickling_headers_or_a_body_keeps_no_connection() {
    let server = impatient().await;
    let trickle = async |start: String| {
        let (reader, mut writer) = open(&server, &start).await.into_split();
        tokio::spawn(async move {
            while writer.write_all(b"a").await.is_ok() {
                sleep(Duration::from_millis(50)).await;
            }
        });
        last_words(reader).await
    };
    let ends =
        join_all(["GET /health HTTP/1.1\r\nx: ".into(), post(1 << 20, "")].map(trickle)).await;
    assert!(ends[0].is_empty() && !ends[1].starts_with("HTTP/1.1 400"), "{ends:?}");
}

#[tokio::test]
async fn a_reader_that_stops_frees_its_node_and_is_disconnected() {
    let server = impatient().await;
    let mut node = Puppet::ready_with(&server, "a", |model| model.context = 1 << 20).await;
    let body = wordy_request();
    let socket = open(&server, &post(body.len(), &body)).await;
    let call = node.accept().await;
    flood(&call);
    call.is_cancelled().await;
    assert!(!last_words(socket).await.contains("[DONE]"));
}

#[tokio::test]
async fn in_http2_only_the_stream_that_nobody_reads_is_cut() {
    let server = impatient().await;
    let mut node = Puppet::ready_with(&server, "a", |model| model.context = 1 << 20).await;
    let mut builder = Client::builder(TokioExecutor::new());
    let client = builder.http2_only(true).http2_initial_stream_window_size(1 << 16).build_http();
    let mut begin = async || {
        let request = Request::post(format!("{}/v1/chat/completions", server.url));
        let response =
            tokio::spawn(client.request(request.body(Body::from(wordy_request())).unwrap()));
        (node.accept().await, response.await.unwrap().unwrap())
    };
    let ((stalled, _unread), (patient, response)) = (begin().await, begin().await);
    flood(&stalled);
    stalled.is_cancelled().await;
    patient.finish();
    let body = axum::body::to_bytes(Body::new(response.into_body()), usize::MAX).await.unwrap();
    assert!(body.ends_with(b"[DONE]\n\n"));
}

#[tokio::test]
async fn at_the_cap_an_idle_connection_makes_room_and_a_working_one_never_does() {
    let server = Server::with(|config| {
        (config.connections.most, config.connections.timeout) = (3, Duration::from_secs(3600));
    });
    let server = server.await;
    let mut node = Puppet::new("a").await;
    node.join(&server).await.unwrap();
    node.report(lazaret_proto::ModelState::Ready);
    // Asks until it is answered, and keeps the connection.
    let admitted = async |request: &str| {
        let tries = async {
            loop {
                let (mut socket, mut status) = (open(&server, request).await, [0; 12]);
                if socket.read_exact(&mut status).await.is_ok() && status.ends_with(b"200") {
                    return socket;
                }
                sleep(Duration::from_millis(50)).await;
            }
        };
        soon(tries).await
    };
    let body = wordy_request();
    let chat = post(body.len(), &body);
    let idle = admitted(&HEALTH.replace("health", "ready")).await;
    let (_first, first_call) = tokio::join!(admitted(&chat), node.accept());
    let (_second, second_call) = tokio::join!(admitted(&chat), node.accept());
    last_words(idle).await;

    assert_eq!(last_words(open(&server, HEALTH).await).await, "");
    first_call.finish();
    admitted(HEALTH).await;
    second_call.say("still here");
}
