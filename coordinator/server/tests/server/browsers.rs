//! What a web page can make a browser ask, and what programs must still be able to.

use axum::body::Body;
use axum::http::Request;

use crate::client::{Response, Server, send};
use crate::keyholder::Holder;

const MODELS: &str = "GET /v1/models";
const NODES: &str = "GET /admin/v1/nodes";

async fn ask(server: &Server, line: &str, headers: &[(&str, &str)]) -> Response {
    let (method, path) = line.split_once(' ').unwrap();
    let request = Request::builder().method(method).uri(format!("{}{path}", server.url));
    let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
    send(request.body(Body::empty()).unwrap()).await
}

async fn status(server: &Server, line: &str, host: &str, origin: Option<&str>) -> u16 {
    let origin = origin.map(|origin| ("origin", origin));
    ask(server, line, &[[("host", host)].as_slice(), origin.as_slice()].concat()).await.status
}

#[tokio::test]
async fn a_keyless_server_answers_programs_and_its_own_page_and_no_other() {
    let server = Server::start().await;
    for (host, origin, expected) in [
        ("127.0.0.1:8080", None, 200),
        ("[::1]:8080", None, 200),
        ("LOCALHOST.:9000", None, 200),
        ("app.localhost", None, 200),
        ("localhost:8080", Some("http://localhost:8080"), 200),
        ("localhost:8080", Some("vscode-webview://abc"), 200),
        ("localhost:8080", Some("http://localhost:3000"), 403),
        ("localhost:8080", Some("https://other.example"), 403),
        ("localhost:8080", Some("null"), 403),
        ("localhost:8080", Some("file://"), 403),
        ("localhost:8080", Some("ipfs://abc"), 403),
        ("rebound.example:8080", None, 403),
        ("rebound.example:8080", Some("http://rebound.example:8080"), 403),
        ("localhost.rebound.example", None, 403),
        ("127.0.0.1.rebound.example", None, 403),
    ] {
        for line in [MODELS, NODES] {
            assert_eq!(status(&server, line, host, origin).await, expected, "{host} {origin:?}");
        }
    }
    assert_eq!(status(&server, "GET /health", "any.example", None).await, 200);
    for line in ["POST /v1/chat/completions", "POST /lazaret.v1.Coordinator/Join"] {
        assert_eq!(status(&server, line, "localhost", Some("http://other.example")).await, 403);
    }
}

#[tokio::test]
async fn a_proxys_name_can_be_allowed_whether_or_not_the_proxy_passes_it_on() {
    let hosts = vec!["llm.example".parse().unwrap()];
    let server = Server::with(|config| config.access.hosts = hosts).await;
    for (host, origin, expected) in [
        ("llm.example:8443", None, 200),
        ("llm.example", Some("https://llm.example"), 200),
        ("127.0.0.1:8080", Some("https://llm.example"), 200),
        ("127.0.0.1:8080", Some("https://llm.example:3000"), 403),
        ("other.example", None, 403),
    ] {
        assert_eq!(status(&server, NODES, host, origin).await, expected, "{host} {origin:?}");
    }
}

#[tokio::test]
async fn a_server_that_has_keys_or_is_open_to_the_network_answers_to_any_name() {
    let open = Server::with(|config| {
        (config.listen, config.allow_unauthenticated_network) = ("0.0.0.0:0".into(), true);
    });
    let open = open.await;
    assert_eq!(status(&open, NODES, "gpus.example", Some("http://gpus.example")).await, 200);
    assert_eq!(status(&open, NODES, "gpus.example", Some("http://other.example")).await, 403);

    let closed = Server::start().await;
    let key = Holder::first(&closed).await.key;
    let headers =
        [("host", "gpus.example"), ("origin", "http://proxy.example"), ("x-api-key", &key)];
    let answer = ask(&closed, NODES, &headers).await;
    assert!(answer.status == 200 && !answer.has_header("access-control-allow-origin"));
}

#[tokio::test]
async fn cors_opens_the_clients_routes_to_the_origins_given_and_nothing_else() {
    let origins = vec!["https://App.example:443/".parse().unwrap()];
    let server = Server::with(|config| config.access.origins = origins).await;
    let (invited, other) = (("origin", "https://app.example"), ("origin", "https://other.example"));
    assert_eq!(
        ask(&server, MODELS, &[invited]).await.header("access-control-allow-origin"),
        invited.1
    );
    assert_eq!(ask(&server, MODELS, &[other]).await.status, 403);
    assert_eq!(ask(&server, NODES, &[invited]).await.status, 403);

    // A preflight carries no key, and a page must be able to read why it was refused.
    Holder::first(&server).await;
    let wish = ("access-control-request-headers", "authorization,x-stainless-os");
    let preflight = ask(&server, "OPTIONS /v1/messages", &[invited, wish]).await;
    assert_eq!((preflight.status, preflight.header("access-control-allow-headers")), (200, wish.1));
    let keyless = ask(&server, MODELS, &[invited]).await;
    assert_eq!((keyless.status, keyless.header("access-control-allow-origin")), (401, invited.1));
    for (line, origin) in [("OPTIONS /v1/messages", other), ("OPTIONS /admin/v1/keys", invited)] {
        assert!(!ask(&server, line, &[origin]).await.has_header("access-control-allow-origin"));
    }
}
