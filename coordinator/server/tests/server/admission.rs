//! What a node's certificate opens at a coordinator, and what it does not.

use std::future::poll_fn;
use std::time::Duration;

use axum::http::Request;
use lazaret_proto::admission_client::AdmissionClient;
use lazaret_proto::node_message::Body;
use lazaret_proto::references_client::ReferencesClient;
use lazaret_proto::{
    Enrolment, Hello, NodeMessage, OLDEST_PROTOCOL, PROTOCOL, ReferenceKeys, Renewal,
    coordinator_client, endpoint,
};
use lazaret_server::operator::{self, Client, KeySource};
use lazaret_trust::{Credentials, Expect};
use tonic::codegen::Service;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::client::Server;

const ADMIN_KEY: &str = "an-admin-key-for-the-tests";

struct Secured {
    server: Server,
    token: String,
}

impl Secured {
    async fn start(lifetime: u64) -> Self {
        let server = Server::with(|config| {
            config.access.admin_key = Some(ADMIN_KEY.parse().unwrap());
            config.admission.certificate_lifetime = Duration::from_secs(lifetime);
        });
        let mut secured = Self { server: server.await, token: String::new() };
        secured.token = secured.operate(|client| client.invitation().unwrap().token).await;
        secured
    }

    async fn operate<T: Send + 'static>(&self, act: fn(Client) -> T) -> T {
        let key = Some(KeySource::Text(ADMIN_KEY.into()));
        let client = Client::with(&self.server.url, &operator::Credentials { key, ca_file: None });
        tokio::task::spawn_blocking(move || act(client)).await.unwrap()
    }

    async fn enrol(&self, name: &str) -> Credentials {
        let credentials = Credentials::open(name, self.token.parse().ok(), None, &[]).unwrap();
        credentials.certify(&endpoint(&self.server.url).unwrap()).await.unwrap();
        credentials
    }

    async fn connect(&self, credentials: &Credentials) -> Channel {
        credentials
            .connect(&endpoint(&self.server.url).unwrap(), Expect::Coordinator)
            .await
            .unwrap()
    }
}

async fn references(channel: &Channel) -> Result<(), Code> {
    let asked = ReferencesClient::new(channel.clone()).lacking(ReferenceKeys::default()).await;
    asked.map(drop).map_err(|refusal| refusal.code())
}

async fn renew(channel: &Channel) -> Result<(), Code> {
    let asked = AdmissionClient::new(channel.clone()).renew(Renewal {}).await;
    asked.map(drop).map_err(|refusal| refusal.code())
}

async fn refusal_to_join(channel: &Channel, name: &str) -> Status {
    let (protocol, oldest_protocol) = (PROTOCOL, OLDEST_PROTOCOL);
    let hello = Hello { protocol, oldest_protocol, name: name.into(), ..Hello::default() };
    let messages = tokio_stream::once(NodeMessage { body: Some(Body::Hello(hello)) });
    coordinator_client(channel.clone()).join(messages).await.unwrap_err()
}

#[tokio::test]
async fn a_nodes_certificate_is_for_its_own_name_and_for_no_http_route() {
    let fleet = Secured::start(999).await;
    let (a, _b) = (fleet.enrol("a").await, fleet.enrol("b").await);
    let mut channel = fleet.connect(&a).await;
    assert_eq!(references(&channel).await, Ok(()));
    assert!(refusal_to_join(&channel, "b").await.message().contains("for another name"));
    for (method, path) in [
        ("POST", "/admin/v1/flags"),
        ("GET", "/admin/v1/join-token"),
        ("PUT", "/admin/v1/nodes/b/revocation"),
        ("POST", "/v1/chat/completions"),
    ] {
        let request = Request::builder().method(method).uri(path).body(Default::default());
        poll_fn(|context| channel.poll_ready(context)).await.unwrap();
        assert_eq!(channel.call(request.unwrap()).await.unwrap().status(), 401, "{path}");
    }
}

#[tokio::test]
async fn in_clear_even_loopback_and_the_right_token_open_nothing() {
    let fleet = Secured::start(999).await;
    let channel = fleet.connect(&Credentials::default()).await;
    assert_eq!(references(&channel).await, Err(Code::FailedPrecondition));
    assert_eq!(renew(&channel).await, Err(Code::Unauthenticated));
    assert!(refusal_to_join(&channel, "a").await.message().contains("by token"));
    let enrolment = Enrolment { token: fleet.token, name: "a".into(), public_key: vec![4; 65] };
    let refusal = AdmissionClient::new(channel).enrol(enrolment).await.unwrap_err();
    assert!(refusal.message().contains("TLS only"), "{refusal}");
}

#[tokio::test]
async fn an_expired_certificate_is_good_for_renewal_alone() {
    let fleet = Secured::start(0).await;
    let node = fleet.enrol("a").await;
    // Certificates count in whole seconds.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let channel = fleet.connect(&node).await;
    assert_eq!(references(&channel).await, Err(Code::Unauthenticated));
    assert_eq!(refusal_to_join(&channel, "a").await.code(), Code::Unauthenticated);
    assert_eq!(renew(&channel).await, Ok(()));
}

#[tokio::test]
async fn a_key_that_is_replaced_or_revoked_opens_nothing_on_a_connection_that_it_has() {
    let fleet = Secured::start(999).await;
    let replaced = fleet.connect(&fleet.enrol("a").await).await;
    let revoked = fleet.connect(&fleet.enrol("a").await).await;
    assert_eq!(
        [renew(&replaced).await, references(&replaced).await],
        [Err(Code::FailedPrecondition); 2]
    );
    assert_eq!(renew(&revoked).await, Ok(()));
    fleet.operate(|client| client.revoke(&"a".parse().unwrap()).unwrap()).await;
    assert_eq!(
        [renew(&revoked).await, references(&revoked).await],
        [Err(Code::PermissionDenied); 2]
    );
    assert_eq!(refusal_to_join(&revoked, "a").await.code(), Code::PermissionDenied);
}
