//! A coordinator that does nothing but remember what its one node has said.

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt};
use lazaret_proto::coordinator_server::Coordinator;
use lazaret_proto::{
    CoordinatorMessage, Hello, ModelState, ModelStatus, NodeMessage, Orders, PROTOCOL, Welcome,
    coordinator_message, node_message,
};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status, Streaming};

/// Only so that a broken test ends. No test depends on how long anything takes.
pub const PATIENCE: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub struct Heard {
    pub hello: Hello,
    pub joins: usize,
    pub linked: bool,
    pub models: Vec<ModelStatus>,
}

#[derive(Clone)]
pub struct Mock {
    pub address: String,
    heard: watch::Sender<Heard>,
    cuts: watch::Sender<()>,
    pub orders: watch::Sender<Orders>,
    /// The version that its Welcome names.
    pub protocol: watch::Sender<u32>,
    refusal: Option<Status>,
}

impl Mock {
    pub async fn start() -> Self {
        Self::start_on(TcpListener::bind("127.0.0.1:0").await.unwrap(), None)
    }

    pub fn start_on(listener: TcpListener, refusal: Option<Status>) -> Self {
        let address = format!("http://{}", listener.local_addr().unwrap());
        let (heard, cuts, orders) = Default::default();
        let protocol = watch::Sender::new(PROTOCOL);
        let mock = Self { address, heard, cuts, orders, protocol, refusal };
        let service = lazaret_proto::coordinator_service(mock.clone());
        tokio::spawn(Server::builder().serve_with_incoming(service, TcpIncoming::from(listener)));
        mock
    }

    pub fn cut_link(&self) {
        self.cuts.send_replace(());
    }

    pub async fn until(&self, holds: impl FnMut(&Heard) -> bool) -> Heard {
        let mut heard = self.heard.subscribe();
        let waited = tokio::time::timeout(PATIENCE, heard.wait_for(holds)).await;
        waited.unwrap_or_else(|_| panic!("{:#?}", self.heard.borrow().models)).unwrap().clone()
    }

    /// The node's first model.
    pub async fn model(&self, holds: impl Fn(&ModelStatus) -> bool) -> ModelStatus {
        self.until(|heard| heard.models.first().is_some_and(&holds)).await.models.remove(0)
    }

    pub async fn ready_after(&self, faults: usize) -> ModelStatus {
        self.model(|model| model.state() == ModelState::Ready && model.faults.len() == faults).await
    }

    pub async fn dial(&self) -> Channel {
        let Hello { host, port, .. } = self.until(|heard| heard.joins > 0).await.hello;
        let endpoint = lazaret_proto::endpoint(&format!("{host}:{port}")).unwrap();
        endpoint.connect().await.unwrap()
    }
}

#[tonic::async_trait]
impl Coordinator for Mock {
    type JoinStream = BoxStream<'static, Result<CoordinatorMessage, Status>>;

    async fn join(
        &self,
        request: Request<Streaming<NodeMessage>>,
    ) -> Result<Response<Self::JoinStream>, Status> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let (mut messages, heard) = (request.into_inner(), self.heard.clone());
        let mut cuts = self.cuts.subscribe();
        tokio::spawn(async move {
            let mut link = 0;
            while let Ok(Some(NodeMessage { body: Some(body) })) = messages.message().await {
                heard.send_modify(|heard| match body {
                    node_message::Body::Hello(hello) => {
                        link = heard.joins + 1;
                        *heard = Heard { hello, joins: link, linked: true, models: Vec::new() };
                    }
                    node_message::Body::Status(status) => heard.models = status.models,
                });
            }
            heard.send_modify(|heard| heard.linked &= heard.joins != link);
        });
        let mut orders = self.orders.subscribe();
        orders.mark_changed();
        let orders = stream::unfold(orders, |mut orders| async {
            orders.changed().await.ok()?;
            let latest = orders.borrow_and_update().clone();
            Some((coordinator_message::Body::Orders(latest), orders))
        });
        let welcome =
            coordinator_message::Body::Welcome(Welcome { protocol: *self.protocol.borrow() });
        let bodies = stream::iter([welcome]).chain(orders);
        let replies = bodies.map(|body| Ok(CoordinatorMessage { body: Some(body) }));
        Ok(Response::new(replies.take_until(async move { cuts.changed().await }).boxed()))
    }
}
